"""Reading a column of times or positions as numbers that sort."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import DateType, TimestampNTZType, TimestampType

from w2v_spark.errors import UserError

_NUMBER = r"^[-+]?\d{1,24}(\.\d*)?([eE][-+]?1?\d)?$"
_EXACT = "decimal(38,9)"
# More seconds than this lie after the year 5000, so they are some other unit.
_MOST_SECONDS = 10**11
# A spreadsheet writes the times from 1995 to 2064 as these many days.
_SPREADSHEET_DAYS = 34_700, 60_000
_REMEDY = (
    "Correct the data, or give its --time-format: "
    "a pattern such as 'd/M/yyyy H:mm', or seconds, milliseconds or excel."
)


def as_seconds(frame: DataFrame, column: Column, pattern: str | None, is_time: bool) -> Column:
    """Seconds since 1970 or, unless `is_time`, any number; null where the value is neither."""
    kind = frame.select(column).schema[0].dataType
    if isinstance(kind, DateType | TimestampType | TimestampNTZType):
        return seconds_of(column)
    text = functions.trim(column.cast("string"))
    number = functions.when(text.rlike(_NUMBER), text).cast("double")
    number = functions.when(functions.abs(number) < 1e24, text.cast(_EXACT))
    units = {"seconds": number, "milliseconds": number / 1000, "excel": (number - 25569) * 86400}
    if pattern in units:
        return units[pattern].cast(_EXACT)
    if pattern:
        return seconds_of(functions.try_to_timestamp(text, functions.lit(pattern)))
    if is_time:
        may_be_days = number.between(*_SPREADSHEET_DAYS) & (number % 1 != 0)
        number = functions.when((functions.abs(number) < _MOST_SECONDS) & ~may_be_days, number)
    # Spark would take "now" for a time, and put today's date before "09:30".
    dated = functions.when(text.rlike(r"^\d{4}-\d"), text)
    return functions.coalesce(number, seconds_of(functions.try_to_timestamp(dated)))


def seconds_of(time: Column) -> Column:
    return time.cast("timestamp").cast(_EXACT)


def unparsed_time(value: str) -> UserError:
    return UserError(f"Cannot read {value!r:.100} as a time or a position. {_REMEDY}")


@contextmanager
def plain_time_errors() -> Iterator[None]:
    """Spark raises, even when asked to try, for a bad pattern or what only Spark 2 could parse."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as failure:
        if found := re.search(r"Fail to parse '(.*?)' in the new parser", str(failure)):
            raise unparsed_time(found[1]) from None
        if re.search(r"DATETIME_(PATTERN|WEEK)|(?i:pattern (letter|char|ends))", str(failure)):
            raise UserError(
                "--time-format is not a Spark datetime pattern. Write it like 'd/M/yyyy H:mm'."
            ) from None
        raise
