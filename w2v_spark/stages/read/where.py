"""`--where`, in which a column of text is a number wherever the condition uses it as one.

CSV and JSON values are text. Left alone, Spark casts `price` in `price > 0` to a whole number:
Spark 3.5 then takes 0.85 for 0, and Spark 4 fails on it.
"""

import logging
import re
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import NumericType, StringType

from w2v_spark.errors import UserError
from w2v_spark.stages.read.columns import if_misread, listed, quoted
from w2v_spark.stages.read.failures import explaining

if TYPE_CHECKING:
    from w2v_spark.settings.reading import SourceSettings

log = logging.getLogger(__name__)

# A condition is written again with one letter for each token, which is the name of its group here.
# A name then becomes T if it is a column of text, and N if it is one of numbers.
_TOKEN = re.compile(
    r"""(?P<s> '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" )
    | (?P<N> (?:\d+\.?\d*|\.\d+) (?:e[-+]?\d+)? (?![\w.]) )
    | (?P<i> (?:not\s+)? (?:between|in) \b )
    | (?P<k> (?:and|or|not|when|then|else) \b )
    | (?P<c> cast (?=\s*\() )
    | (?P<t> (?:as\s+|::\s*) (?:double|float|real|decimal|numeric|long|(?:big|small)?int(?:eger)?)\b
        | (?:double|float|decimal|bigint|int) (?=\s*\() )
    | (?P<f> \w+ (?=\s*\() | \.(?:\w+|`[^`]*`) )
    | (?P<w> `(?:[^`]|``)*` | \w+ )
    | (?P<e> <=> | <> | [!=]?= )
    | (?P<o> [<>]=? )
    | (?P<m> [*/%] ) | (?P<p> [-+] ) | (?P<L> \( ) | (?P<R> \) ) | (?P<x> \S )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_USED_AS_NUMBER = re.compile(
    r"""T (?= [eoi] L* p? N | [eo] T (?:m|p[NT]) | m | p[NT] )    # T > 4, T IN (4, 5), T * 2, T + U
    | (?: (?<=m) | (?<=[NT]p) | (?<=N[eo]) (?<![wRs]pN[eo]) ) T  # 2 * T, 4 < T, not day + 1 < T
    | (?<=tL) T (?=R) | (?<=cL) T (?=t) | (?<!L) T (?=t)         # double(T), cast(T AS int), T::int
    """,
    re.VERBOSE,
)
_TWO_COLUMNS_IN_ORDER = re.compile(r"(?<![mpxeo])ToT(?![mpxt])")
_NUMBER_AFTER_CALL = re.compile(r"R[eo]p?N(?![mpxo])")


def filter_rows(frame: DataFrame, settings: "SourceSettings") -> DataFrame:
    """The rows that meet `--where`. Text that should be a number and is none is reported."""
    if not settings.where:
        return frame
    remedy = f"Give a SQL condition on the columns {listed(frame.columns)}.{if_misread(frame)}"
    with explaining("Cannot use --where", remedy, _texts_in(settings.where)):
        texts = [f.name for f in frame.schema if isinstance(f.dataType, StringType)]
        numbers = [f.name for f in frame.schema if isinstance(f.dataType, NumericType)]
        condition, converted = with_numbers(settings.where, texts, numbers)
        kept = frame.where(condition)
        # Spark Connect would not look at the condition until a later job.
        _ = kept.select(sql.lit(1)).schema
        if converted:
            _report_other_values(frame, condition, converted)
    return kept


def with_numbers(condition: str, texts: list[str], numbers: list[str]) -> tuple[str, list[str]]:
    """The condition with a cast at each use of a text column as a number, and those columns."""
    tokens = list(_TOKEN.finditer(condition))
    names = [token[0].removeprefix("`").removesuffix("`").replace("``", "`") for token in tokens]
    kinds = {name.lower(): "N" for name in numbers} | {name.lower(): "T" for name in texts}
    shape = "".join(
        kinds.get(name.lower(), "w") if token.lastgroup == "w" else str(token.lastgroup)
        for token, name in zip(tokens, names, strict=True)
    )
    if "T" not in shape:
        return condition, []

    words = [token[0] for token in tokens]
    places = [found.start() for found in _USED_AS_NUMBER.finditer(shape)]
    for place in places:
        words[place] = _as_number(words[place])
    # Two columns may as well hold dates or names, so they are numbers only where one of them is.
    for found in _TWO_COLUMNS_IN_ORDER.finditer(shape):
        left, order, right = words[found.start() : found.end()]
        a, b = _as_number(left), _as_number(right)
        words[found.start()] = f"if(coalesce({a}, {b}) IS NULL, {left}"
        words[found.end() - 1] = f"{right}, {a} {order} {b})"
        places += [found.start(), found.end() - 1]
    # Against 4.0, unlike 4, Spark itself reads the text of `trim(T)` as a fraction.
    for found in _NUMBER_AFTER_CALL.finditer(shape):
        if re.fullmatch(r"\d{1,9}", words[found.end() - 1]):
            words[found.end() - 1] += ".0"

    rewritten = iter(words)
    return (
        _TOKEN.sub(lambda _: next(rewritten), condition),
        sorted({names[place] for place in places}),
    )


def _texts_in(condition: str) -> list[str]:
    """The quoted texts and long numbers of a condition, which may identify a person."""
    tokens = [(token.lastgroup, token[0]) for token in _TOKEN.finditer(condition)]
    return [text.strip("'\"") for kind, text in tokens if kind == "s" or (kind == "N" and text[6:])]


def _as_number(column: str) -> str:
    # A double would merge long ids, and take "NaN" and the stock code "84029F" for numbers.
    return f"try_cast({column} AS decimal(38, 18))"


def _report_other_values(frame: DataFrame, condition: str, names: list[str]) -> None:
    """Count the rows that the condition could not decide, because a value is not a number."""
    undecided = sql.expr(condition).isNull()
    figures = []
    for name in names:
        text, number = frame[quoted(name)], sql.expr(_as_number(quoted(name)))
        other = sql.when(undecided & number.isNull() & (sql.trim(text) != ""), text)
        figures.append(sql.struct(sql.count(number), sql.count(other), sql.min(other)))
    totals = frame.agg(*figures).collect()[0]
    for name, (numbers, others, example) in zip(names, totals, strict=True):
        if not others:
            continue
        finding = f"--where takes '{name}' for a number, but it holds {example!r:.60}"
        remedy = "Correct such values, or clean them in the condition with replace."
        if "," in example:
            column = name if name.isidentifier() else quoted(name)
            remedy = (
                f"Write replace({column}, ',', '.') if the comma marks decimals, "
                f"or replace({column}, ',', '') if it marks thousands."
            )
        if not numbers:
            raise UserError(f"{finding}, and no number. To compare text, quote it. {remedy}")
        log.warning("%s. Rows left out for such a value: %s. %s", finding, f"{others:,}", remedy)
