"""Reading --item-table, with its own options or with those of the input."""

import logging
import re
from typing import TYPE_CHECKING, Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType

from w2v_spark.errors import UserError
from w2v_spark.stages.read.columns import find_name, if_misread, listed, plain, quoted
from w2v_spark.stages.read.failures import plain_read_errors
from w2v_spark.stages.read.findings import Source
from w2v_spark.stages.read.ids import id_column
from w2v_spark.stages.read.source import open_source, written_by

if TYPE_CHECKING:
    from w2v_spark.settings import Settings
    from w2v_spark.settings.reading import SourceSettings

log = logging.getLogger(__name__)

_OPTIONS = "--item-table-options."
_ID_OPTION = "id-column"
_SETTINGS_AS_OPTIONS = ("format", "separator", "encoding")


def read_item_table(spark: SparkSession, settings: "Settings") -> DataFrame:
    """`word`, then any of `name`, `category` and `family`.

    The table is read as its own options and the defaults say. If it cannot be, what its options
    leave unset is taken from the input's, since the two often come from one export.
    """
    failures = []
    for source in _ways_to_read(settings):
        try:
            table = open_source(spark, source, written_by(settings), otherwise="csv")
        except UserError as error:
            failures.append((False, error))
            continue
        try:
            descriptions = _descriptions(table, settings)
            garbled = check_descriptions(descriptions, settings)
        except UserError as error:
            failures.append((len(table.frame.columns) > 1, error))
            continue
        for warning in table.warnings + garbled:
            log.warning("%s", _about_item_table(warning))
        return descriptions
    # An attempt that found the columns knows better what is wrong.
    _, likeliest = max(failures, key=lambda failure: failure[0])
    raise UserError(_about_item_table(str(likeliest)))


def described_by(table: DataFrame, key: str, columns: dict[str, str]) -> DataFrame:
    """The ids as `word`, and each column under the name of its role. A list is joined by commas."""

    def text(role: str, name: str) -> Column:
        name = find_name(table, name, f"--{role}-column")
        if isinstance(table.schema[name].dataType, ArrayType):
            joined = sql.array_join(table[quoted(name)].cast("array<string>"), ", ")
            return sql.when(joined != "", joined)
        return id_column(table, name, f"--{role}-column")

    described = (text(role, name).alias(role) for role, name in columns.items())
    return table.select(id_column(table, key, "--item-column").alias("word"), *described)


def check_descriptions(descriptions: DataFrame, settings: "Settings") -> list[str]:
    """The warning for a few rows with invalid bytes. More are refused, as they are in text."""
    row = sql.concat_ws(" ", *descriptions.columns)
    # Spark decodes an invalid byte as U+FFFD.
    garbled = sql.when(row.rlike("\ufffd"), sql.regexp_replace(row, r"\s+", " "))
    with plain_read_errors():
        totals = descriptions.agg(sql.count("*"), sql.count(garbled), sql.min(garbled)).collect()
    rows, unreadable, example = totals[0]
    if not unreadable:
        return []
    finding = (
        f"{unreadable:,} of {rows:,} rows have invalid bytes in an item's id, name or category, "
        f"as in {example!r:.80}. Save the file as UTF-8, or give its --encoding, such as "
        "windows-1252."
    )
    if unreadable > settings.max_unreadable_share * rows:
        raise UserError(f"{finding} If it is only damaged, raise --max-unreadable-share.")
    return [finding]


def _ways_to_read(settings: "Settings") -> list["SourceSettings"]:
    own = _own_options(settings)
    own.pop(_ID_OPTION, None)
    inherited = {name.lower(): value for name, value in settings.reader_options.items()} | {
        name: value for name in ("separator", "encoding") if (value := getattr(settings, name))
    }

    def source(options: dict[str, str]) -> "SourceSettings":
        named = {name: options[name] for name in _SETTINGS_AS_OPTIONS if name in options}
        given: dict[str, Any] = {
            **named,
            "reader_options": {name: options[name] for name in options if name not in named},
            "max_malformed_share": settings.max_malformed_share,
        }
        try:
            return settings.reading_item_table(**given)
        except UserError as error:
            raise UserError(_about_item_table(str(error))) from None

    return [source(own)] + ([source(inherited | own)] if inherited | own != own else [])


def _own_options(settings: "Settings") -> dict[str, str]:
    options = {name.lower(): value for name, value in settings.item_table_options.items()}
    return {_ID_OPTION if name == "id_column" else name: value for name, value in options.items()}


def _descriptions(source: Source, settings: "Settings") -> DataFrame:
    table = source.frame
    present = list(map(plain, table.columns))
    named = settings.described_columns
    columns = {role: name or role for role, name in named.items() if name or role in present}
    if not columns:
        raise UserError(
            "There is no column 'name' or 'category'. Set --name-column or --category-column to "
            f"one of {listed(table.columns)}.{if_misread(table)}"
        )
    taken = {find_name(table, name, f"--{role}-column") for role, name in columns.items()}
    return described_by(table, _id_name(source, taken, settings), columns)


def _id_name(source: Source, taken: set[str], settings: "Settings") -> str:
    """The column given, the one named as --item-column, or else the first that is not `taken`."""
    table = source.frame
    if given := _own_options(settings).get(_ID_OPTION):
        return find_name(table, given, _OPTIONS + _ID_OPTION)
    by_plain = {plain(name): name for name in table.columns}
    if settings.item_column and plain(settings.item_column) in by_plain:
        return by_plain[plain(settings.item_column)]
    others = [name for name in table.columns if name not in taken] or table.columns
    # The first is no guide if it is pandas' row number, or if Spark has sorted JSON's keys.
    if "id" in by_plain and (others[0] == "_c0" or source.is_sorted):
        return by_plain["id"]
    if len(others) > 1:
        log.info("Taking the item table's ids from %r (see %s)", others[0], _OPTIONS + _ID_OPTION)
    return others[0]


def _about_item_table(message: str) -> str:
    """The reader's message, with the flags that apply to the item table."""
    settings = "|".join(_SETTINGS_AS_OPTIONS)
    message = re.sub(rf"--(?:reader-options\.|(?={settings}))", _OPTIONS, message)
    message = message.replace("--input", "--item-table").replace("--text-column", "--name-column")
    return f"In --item-table: {message}"
