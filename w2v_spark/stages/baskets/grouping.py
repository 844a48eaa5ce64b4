"""From order lines, clicks, arrays or delimited lines to a row for each basket."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, FractionalType, MapType, StructType

from w2v_spark.errors import UserError
from w2v_spark.stages.baskets.times import as_seconds, plain_time_errors, unparsed_time
from w2v_spark.stages.read.source import find_column, text_column

if TYPE_CHECKING:
    from w2v_spark.settings import Settings
    from w2v_spark.settings.baskets import BasketSourceSettings

log = logging.getLogger(__name__)

_DROPPED = {
    "null_basket_ids": "have no basket id",
    "null_item_ids": "have no item id",
    "null_times": "have no time or position",
}


@dataclass(frozen=True, eq=False)
class Grouped:
    """`baskets` has `items`, `time` (seconds), `tied` (in order) and, from lines, `basket`."""

    baskets: DataFrame
    figures: dict[str, int]


def group(frame: DataFrame, settings: "Settings | BasketSourceSettings") -> Grouped:
    """Count what is missing, refuse a bad time, and group. File splits change no basket."""
    with plain_time_errors():
        grouped = (_group_lines if settings.item_column else _split_rows)(frame, settings)
    for name, fault in _DROPPED.items():
        if count := grouped.figures.get(name):
            lines = grouped.figures["order_lines"]
            log.warning(
                "%s of %s order lines %s, and are left out.", f"{count:,}", f"{lines:,}", fault
            )
    return grouped


def with_baskets(frame: DataFrame, settings: "BasketSourceSettings") -> tuple[DataFrame, Column]:
    """For a bulk job: a row for each basket, under the user's own names, and its items."""
    if not settings.item_column:
        return frame, _tidy(_listed_items(frame, settings), settings)
    baskets = group(frame, settings).baskets
    name = frame.select(find_column(frame, settings.basket_column or "", "--basket-column"))
    start = [baskets["time"].cast("timestamp").alias("session_start")] * bool(settings.session_gap)
    items = "basket_items" if name.columns[0].lower() == "items" else "items"
    named = baskets.select(
        baskets["basket"].alias(name.columns[0]), *start, baskets["items"].alias(items)
    )
    return named, named[items]


def id_column(frame: DataFrame, name: str, flag: str) -> Column:
    """The ids as written, less the spaces around them; null for a blank."""
    column = find_column(frame, name, flag)
    kind = frame.select(column).schema[0].dataType
    if isinstance(kind, ArrayType | MapType | StructType):
        raise UserError(
            f"{flag} takes one value a row, and '{name}' holds {kind.simpleString():.80}. "
            "For a column of arrays, give --baskets --text-column NAME."
        )
    text = _trimmed(column.cast("string"))
    if isinstance(kind, FractionalType):
        # One null makes pandas store whole numbers as floats, and Java writes those as 1.0E7.
        is_whole = (column % 1 == 0) & (sql.abs(column) < 1e18)
        text = sql.when(is_whole, column.cast("long").cast("string")).when(~sql.isnan(column), text)
    return sql.when(_is_filled(text), text)


def _group_lines(frame: DataFrame, settings: "Settings | BasketSourceSettings") -> Grouped:
    order, time, unparsed, untimed = _times(frame, settings)
    lines = frame.select(
        id_column(frame, settings.basket_column or "", "--basket-column").alias("basket"),
        id_column(frame, settings.item_column or "", "--item-column").alias("item"),
        *(order.alias("order"), time.alias("time")),
        *(unparsed.alias("unparsed"), untimed.alias("untimed")),
    )
    figures = _account(
        lines,
        lines["unparsed"],
        order_lines=sql.count("*"),
        null_basket_ids=sql.count_if(lines["basket"].isNull()),
        null_item_ids=sql.count_if(lines["item"].isNull()),
        null_times=sql.count_if("untimed"),
    )
    lines, keys = lines.where(~lines["untimed"]).dropna(subset=["basket", "item"]), ["basket"]
    if settings.session_gap:
        by_user = Window.partitionBy("basket").orderBy("time")
        pause = sql.col("time") - sql.lag("time").over(by_user)
        lines = lines.withColumn("starts", pause > 60 * settings.session_gap)
        lines = lines.withColumn("session", sql.count_if("starts").over(by_user))
        keys.append("session")
    if settings.order_column:
        # A hash breaks ties: in order of id, an item would meet the same neighbours every time.
        entries = sql.collect_list(sql.struct("order", sql.xxhash64("basket", "item"), "item"))
        items = sql.sort_array(entries)["item"]
    else:
        items = sql.sort_array(sql.collect_list("item"))
    baskets = lines.groupBy(*keys).agg(
        (items if settings.keep_repeats else sql.array_distinct(items)).alias("items"),
        sql.min("time").alias("time"),
        (sql.min("order") == sql.max("order")).alias("tied"),
    )
    return Grouped(baskets.drop("session"), figures)


def _split_rows(frame: DataFrame, settings: "Settings | BasketSourceSettings") -> Grouped:
    _, time, unparsed, untimed = _times(frame, settings)
    rows = frame.select(
        _listed_items(frame, settings).alias("items"),
        *(time.alias("time"), unparsed.alias("unparsed"), untimed.alias("untimed")),
    )
    sizes = sql.size(rows["items"])
    blanks = sql.size(sql.filter("items", lambda item: ~_is_filled(item)))
    figures = _account(
        rows,
        rows["unparsed"],
        order_lines=sql.sum(sizes),
        null_item_ids=sql.sum(blanks),
        null_times=sql.sum(sql.when(rows["untimed"], sizes)),
    )
    items = _tidy(rows["items"], settings)
    items = sql.sort_array(items) if getattr(settings, "unordered", False) else items
    baskets = rows.where(~rows["untimed"]).select(items.alias("items"), "time")
    return Grouped(baskets.withColumn("tied", sql.lit(False)), figures)


def _listed_items(frame: DataFrame, settings: "Settings | BasketSourceSettings") -> Column:
    column = text_column(frame, settings.text_column)
    if isinstance(frame.select(column).schema[0].dataType, ArrayType):
        items = column.cast("array<string>")
    elif getattr(settings, "tokenizer", None) == "whitespace":
        items = sql.regexp_extract_all(column.cast("string"), sql.lit(r"\S+"), 0)
    else:
        items = _split_line(column.cast("string"), settings.delimiter.replace("\\t", "\t"))
    return sql.coalesce(items, sql.array().cast("array<string>"))


def _split_line(line: Column, delimiter: str) -> Column:
    """The fields of a line of CSV, less the empty ones with which a spreadsheet pads it."""
    mark = "".join(f"\\x{{{ord(letter):x}}}" for letter in delimiter)
    field = rf'(?s){mark}( *"(?:[^"]++|"")*+" *?|.*?)(?={mark}|\z)'
    fields = sql.regexp_extract_all(sql.concat(sql.lit(delimiter), line), sql.lit(field), 1)

    def unquoted(text: Column) -> Column:
        text = _trimmed(text)
        inner = sql.regexp_replace(sql.regexp_replace(text, r'^"|"\z', ""), '""', '"')
        return sql.when(text.rlike(r'(?s)^".*"\z'), sql.trim(inner)).otherwise(text)

    return sql.filter(sql.transform(fields, unquoted), _is_filled)


def _tidy(items: Column, settings: "Settings | BasketSourceSettings") -> Column:
    items = sql.filter(items, _is_filled)
    return items if settings.keep_repeats else sql.array_distinct(items)


def _trimmed(text: Column) -> Column:
    return sql.btrim(text, sql.lit(" \t\r\u00a0"))


def _is_filled(text: Column) -> Column:
    return text.isNotNull() & (sql.trim(text) != "")


def _times(
    frame: DataFrame, settings: "Settings | BasketSourceSettings"
) -> tuple[Column, Column, Column, Column]:
    """A row's order and its time; a value of them that is unreadable; and whether one is blank."""
    order = time = sql.lit(None).cast("decimal(38,9)")
    unparsed, untimed = sql.lit(None).cast("string"), sql.lit(False)
    needs_time = bool(settings.session_gap or getattr(settings, "holdout_after", None))

    def read(name: str, flag: str, pattern: str | None, is_time: bool) -> Column:
        nonlocal unparsed, untimed
        text = id_column(frame, name, flag)
        seconds = as_seconds(frame, find_column(frame, name, flag), pattern, is_time)
        unparsed = sql.coalesce(unparsed, sql.when(seconds.isNull(), text))
        untimed |= text.isNull()
        return seconds

    if settings.order_column and settings.time_column in (None, settings.order_column):
        order = time = read(
            settings.order_column, "--order-column", settings.time_format, needs_time
        )
    elif settings.time_column:
        time = read(settings.time_column, "--time-column", settings.time_format, True)
        if settings.order_column:
            order = read(settings.order_column, "--order-column", None, False)
    return order, time, unparsed, untimed


def _account(rows: DataFrame, unparsed: Column, **counts: Column) -> dict[str, int]:
    value, *totals = rows.agg(sql.min(unparsed), *counts.values()).collect()[0]
    if value is not None:
        raise unparsed_time(value)
    return {name: total or 0 for name, total in zip(counts, totals, strict=True)}
