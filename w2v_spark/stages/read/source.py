"""From the user's files or table to a DataFrame."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.types import ArrayType, BinaryType, DataType, IntegralType, NullType, StringType

from w2v_spark.errors import UserError
from w2v_spark.stages.read.csv import CSV_DEFAULTS, ONE_LINE_END, read_csv
from w2v_spark.stages.read.files import Listing, check_local, format_of, list_input
from w2v_spark.storage import redact

if TYPE_CHECKING:
    from w2v_spark.settings.reading import SourceSettings

log = logging.getLogger(__name__)

# What reading found out rides on the columns' metadata, which outlives filters and selections.
_NOTES = "w2v_spark.source"
_CORRUPT = "_corrupt_record"
_READ_FAILURE = re.compile(
    r"(?:Encountered error while reading|Could not read footer for) file[^\n]*"
    r"|[^\s]+ is not a Parquet file|Unexpected end of input stream|not a gzip file"
    r"|incorrect header check"
)
# Spark shows a malformed record, unless it had more fields than its parser has room for.
_TOO_MANY_FIELDS = re.compile(
    r"Malformed CSV record:? *(SQLSTATE|$)|TextParsingException: \S+ArrayIndexOutOfBounds",
    re.MULTILINE,
)


def check_source(settings: "SourceSettings") -> None:
    """Refuse what can be refused before Spark starts."""
    _check_choice(settings)
    for path in settings.input:
        check_local(path, settings.format)


def read_source(spark: SparkSession, settings: "SourceSettings") -> DataFrame:
    """Every row and column of the source. The values of CSV and JSON are text, as written."""
    _check_choice(settings)
    options = {key.lower(): value for key, value in settings.reader_options.items()}
    if settings.table:
        with _refusing(f"Cannot read the table {settings.table}", "Check --table."):
            return spark.read.options(**options).table(settings.table)
    if settings.encoding:
        options["encoding"] = settings.encoding
    if "encoding" in options:
        # Spark 4 otherwise knows only Unicode and Latin-1.
        spark.conf.set("spark.sql.legacy.javaCharsets", "true")
    remedy = "Check --input, --format, --encoding and the reader's options."
    with _refusing("Cannot read the input", remedy), plain_read_errors():
        return _read_files(spark, list_input(spark, settings.input, options), options, settings)


def filter_rows(frame: DataFrame, settings: "SourceSettings") -> DataFrame:
    if not settings.where:
        return frame
    remedy = f"Give a SQL condition on the columns {_listed(frame.columns)}."
    with _refusing(f"Cannot use --where {settings.where!r}", remedy):
        return frame.where(settings.where)


def find_column(frame: DataFrame, name: str, flag: str) -> Column:
    """The column of this name, whatever its case and the spaces around it."""
    return _column(frame, _find_name(frame, name, flag))


def text_column(frame: DataFrame, name: str | None) -> Column:
    """Strings or token arrays. With no name: `text`, `value`, or the only column that fits."""
    name = _find_name(frame, name, "--text-column") if name else _default_name(frame)
    kind = frame.schema[name].dataType
    if not _holds_text(kind):
        raise UserError(
            f"The column '{name}' holds {kind.simpleString():.80}. Set --text-column to a column "
            f"of strings or of token arrays. The columns are {_listed(frame.columns)}."
        )
    return _column(frame, name)


def malformed_rows(frame: DataFrame) -> int:
    """How many rows `read_source` found malformed in the files behind this frame."""
    return int(_notes(frame).get("malformed_rows", 0))


@contextmanager
def plain_read_errors() -> Iterator[None]:
    """Spark finds a damaged file only when a job reads it."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as failure:
        if _TOO_MANY_FIELDS.search(str(failure)):
            raise UserError(
                f"A CSV row has too many fields, as when a file mixes line ends. {ONE_LINE_END}"
            ) from None
        if found := _READ_FAILURE.search(str(failure)):
            raise UserError(
                f"An input file is damaged, cut short or in another format ({redact(found[0])}). "
                "Replace it, or check --format."
            ) from None
        raise


def _check_choice(settings: "SourceSettings") -> None:
    if settings.input and settings.table:
        raise UserError("Give --input or --table, not both.")
    if not settings.table and not (settings.input and all(settings.input)):
        raise UserError("There is nothing to read. Give --input PATH or --table NAME.")


def _read_files(
    spark: SparkSession, listing: Listing, options: dict[str, str], settings: "SourceSettings"
) -> DataFrame:
    def load(source: str, **defaults: str) -> DataFrame:
        reader = spark.read.options(**defaults | options)
        return reader.load(listing.patterns, source, recursiveFileLookup=listing.recursive)

    kind = format_of(listing.files, settings.format)
    if kind in ("csv", "tsv"):
        separator = settings.separator or ("\t" if kind == "tsv" else None)
        options = CSV_DEFAULTS | ({"sep": separator} if separator else {}) | options
        frame, rows, malformed = read_csv(spark, listing, options)
        fault = f"have more fields than the header, {_listed(frame.columns)}"
        remedy = "Delete any title above the header, check --separator, or quote the values"
        _judge(malformed, rows, settings, fault, "Their extra fields are ignored", remedy)
        return _noted(frame, malformed_rows=malformed, csv=True)
    if settings.separator:
        raise UserError(f"--separator is for CSV, and the input is {kind}. Give --format csv.")
    if kind == "parquet":
        return load("parquet", mergeschema="true")
    if kind == "jsonl":
        return _checked_json(load("json", primitivesasstring="true"), settings)
    if "encoding" not in options:
        return load("text")
    # The text reader cannot decode. The CSV reader can, and these options keep each line whole.
    lines = spark.read.schema("value string").options(sep="\x01\x02", quote="", multiLine=True)
    return lines.options(**options).csv(listing.patterns, recursiveFileLookup=listing.recursive)


def _checked_json(frame: DataFrame, settings: "SourceSettings") -> DataFrame:
    fields = [name for name in frame.columns if name != _CORRUPT]
    remedy = "Save one JSON object a line, as UTF-8, or give --reader-options.multiLine true"
    if not fields:
        raise UserError(f"The input has no line that is a JSON object, so 0 tokens. {remedy}.")
    if _CORRUPT not in frame.columns:
        return frame
    # Spark refuses a query on the corrupt records alone.
    counts = map(functions.count, (functions.lit(1), frame[_CORRUPT], _column(frame, fields[0])))
    rows, malformed, _ = frame.agg(*counts).collect()[0]
    _judge(malformed, rows, settings, "are not valid JSON", "They count as empty", remedy)
    return _noted(frame.drop(_CORRUPT), malformed_rows=malformed)


def _judge(
    malformed: int, rows: int, settings: "SourceSettings", fault: str, outcome: str, remedy: str
) -> None:
    finding = f"{malformed:,} of {rows:,} rows are malformed: they {fault}."
    if malformed > settings.max_malformed_share * rows:
        raise UserError(f"{finding} {remedy}; or raise --max-malformed-share.")
    if malformed:
        log.warning("%s %s.", finding, outcome)


def _find_name(frame: DataFrame, name: str, flag: str) -> str:
    alike = [found for found in frame.columns if _plain(found) == _plain(name)]
    if len(alike) == 1 or alike.count(name) == 1:
        return alike[0] if len(alike) == 1 else name
    problem = f"Several columns are named '{name}'" if alike else f"There is no column '{name}'"
    raise _no_column(frame, problem, flag)


def _default_name(frame: DataFrame) -> str:
    fitting = [field.name for field in frame.schema if _holds_text(field.dataType)]
    for usual in ("text", "value"):
        if usual in map(_plain, fitting):
            return _find_name(frame, usual, "--text-column")
    # A CSV file's only heading may as well be a title, or the first row of its text.
    if len(fitting) == 1 and not _notes(frame).get("csv"):
        return fitting[0]
    raise _no_column(frame, "There is no column 'text' of strings or arrays", "--text-column")


def _no_column(frame: DataFrame, problem: str, flag: str) -> UserError:
    message = f"{problem}. Set {flag} to one of the columns found: {_listed(frame.columns)}."
    if _notes(frame).get("csv"):
        message += " If that is not the header, delete any title above it, or check --separator."
    elif frame.columns == ["value"]:
        message += " If this is not plain text, give its --format."
    return UserError(message)


def _holds_text(kind: DataType) -> bool:
    text = StringType | BinaryType | NullType
    if isinstance(kind, ArrayType):
        return isinstance(kind.elementType, text | IntegralType)
    return isinstance(kind, text)


def _column(frame: DataFrame, name: str) -> Column:
    return frame["`" + name.replace("`", "``") + "`"]


def _plain(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").casefold().split())


def _listed(names: list[str]) -> str:
    return ", ".join(f"{name!r:.80}" for name in names[:50]) + (", ..." if names[50:] else "")


def _noted(frame: DataFrame, **notes: Any) -> DataFrame:
    columns = (_column(frame, name).alias(name, metadata={_NOTES: notes}) for name in frame.columns)
    return frame.select(*columns)


def _notes(frame: DataFrame) -> dict[str, Any]:
    return next((field.metadata[_NOTES] for field in frame.schema if _NOTES in field.metadata), {})


@contextmanager
def _refusing(problem: str, remedy: str) -> Iterator[None]:
    """Say in one line why Spark will not do what the settings ask."""
    try:
        yield
    except (PySparkException, Py4JJavaError) as failure:
        cause = getattr(failure, "java_exception", None)
        reason = (cause.toString() if cause else str(failure)).strip().partition("\n")[0]
        if "Job aborted" in reason:
            reason = reason.rpartition("): ")[2]
        reason = redact(reason.partition(" SQLSTATE")[0]).rstrip(".;: ")
        raise UserError(f"{problem}: {reason:.400}. {remedy}") from None
