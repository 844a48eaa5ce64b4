"""CSV files, checked against their own headers. Spark alone would trust the first file's."""

import logging
import operator
import re
from dataclasses import dataclass
from functools import reduce
from pathlib import PurePosixPath
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.types import StringType, StructField, StructType

from w2v_spark.errors import UserError
from w2v_spark.stages.read.files import Listing, escape

log = logging.getLogger(__name__)

# RFC 4180, as spreadsheets write it.
CSV_DEFAULTS = {"header": "true", "multiline": "true", "escape": '"'}
# The reader takes a file's first line end for its only one, so rows with another run together.
ONE_LINE_END = (
    "Save it with only LF or only CRLF, or give --reader-options.multiLine false "
    "if no value holds a line break."
)
_MAX_HEADERS = 20
_SPARE_FIELDS = 8
_SUSPECT_LINE_BREAKS = 100


@dataclass(frozen=True)
class _Group:
    """Files with the same header."""

    header: list[str]
    files: list[str]
    surveys: list[Row]

    @property
    def names(self) -> list[str]:
        # Spark leaves a byte order mark in the first name, and then its quotes too.
        first = self.header[0]
        first = first[1:].strip('"') if first.startswith("\ufeff") else first
        return [name.strip() or f"_c{i}" for i, name in enumerate([first, *self.header[1:]])]

    def __str__(self) -> str:
        return f"{PurePosixPath(self.files[0]).name} begins with {self.names!r:.200}"


def read_csv(
    spark: SparkSession, listing: Listing, options: dict[str, str]
) -> tuple[DataFrame, int, int]:
    """Every column as text, the number of rows, and how many have more fields than the header."""
    groups = _group_by_header(spark, listing, options)
    frames = []
    for group in groups:
        reader = spark.read.options(**options).schema(_text_schema(group.names))
        if len(groups) == 1:
            frames.append(reader.csv(listing.patterns, recursiveFileLookup=listing.recursive))
        else:
            frames.append(reader.csv(list(map(escape, group.files))))
    surveys = [survey for group in groups for survey in group.surveys]
    if mixed := next((survey.file for survey in surveys if survey.runs_on), None):
        raise UserError(f"{PurePosixPath(unquote(mixed)).name} mixes line ends. {ONE_LINE_END}")
    for survey in surveys:
        if survey.line_breaks >= min(_SUSPECT_LINE_BREAKS, max(survey.rows, 3)):
            log.warning(
                "A value in %s runs over %d lines. If its quote was never closed, close it, "
                "or turn quoting off with --reader-options.quote ''.",
                PurePosixPath(unquote(survey.file)).name,
                survey.line_breaks + 1,
            )
            break
    rows = sum(survey.rows - _has_header(options) for survey in surveys)
    return reduce(lambda a, b: a.unionByName(b), frames), rows, sum(s.overfull for s in surveys)


def _group_by_header(
    spark: SparkSession, listing: Listing, options: dict[str, str]
) -> list[_Group]:
    groups: list[_Group] = []
    waiting = listing.files
    while waiting:
        header = _header_of(spark, waiting[0], options)
        if not header:
            waiting = waiting[1:]
            continue
        _check_header(_Group(header, waiting[:1], []), groups, options)
        patterns = list(map(escape, waiting)) if groups else listing.patterns
        surveys = {unquote(row.file): row for row in _survey(spark, patterns, header, options)}
        alike = {
            file: survey
            for file, survey in surveys.items()
            if survey.has_header or file == waiting[0] or not _has_header(options)
        }
        groups.append(_Group(header, list(alike) or waiting[:1], list(alike.values())))
        waiting = [file for file in surveys if file not in alike]
    if not groups:
        raise UserError("The CSV input is empty: it has 0 tokens, and no header. Check --input.")
    return groups


def _header_of(spark: SparkSession, file: str, options: dict[str, str]) -> list[str]:
    # When it looks for a header, the multi-line reader takes even an escaped path for a glob.
    by_line = {"multiline": "false"} if escape(file) != file else {}
    return spark.read.options(**options | by_line).csv(escape(file)).columns


def _check_header(group: _Group, earlier: list[_Group], options: dict[str, str]) -> None:
    names = group.names
    if any(mark in name for name in names for mark in "\0\ufffd"):
        raise UserError(
            f"{PurePosixPath(group.files[0]).name} is not {options.get('encoding', 'UTF-8')}. "
            "Save it as UTF-8, or give its --encoding, such as UTF-16 or windows-1252."
        )
    if len(names) == 1 and "sep" not in options and any(mark in names[0] for mark in ";|\t"):
        raise UserError(f"{group}, with no commas. Give its --separator, such as ';' or '\\t'.")
    if len({name.lower() for name in names}) < len(names):
        raise UserError(f"{group}, where a name repeats. Rename one of those columns.")
    if earlier and sorted(map(str.lower, names)) != sorted(map(str.lower, earlier[0].names)):
        raise UserError(
            f"The CSV files have different columns: {earlier[0]}, but {group}. Give them one "
            "header and separator, or if they have no header, --reader-options.header false."
        )
    if len(earlier) == _MAX_HEADERS:
        raise UserError(f"The CSV files have over {_MAX_HEADERS} different headers. Give them one.")


def _survey(
    spark: SparkSession, patterns: list[str], header: list[str], options: dict[str, str]
) -> list[Row]:
    """For each file: its rows, the overfull ones, and whether it begins with this header."""
    fields = [f"field{i}" for i in range(len(header))]
    whole = {"header": "false", "mode": "PERMISSIVE", "columnnameofcorruptrecord": "misfit"}
    reader = spark.read.options(**options | whole).schema(_text_schema([*fields, "misfit"]))
    rows = reader.csv(patterns, recursiveFileLookup=True).withColumns(
        {
            "file": sql.input_file_name(),
            "place": sql.when(sql.input_file_block_start() == 0, sql.monotonically_increasing_id()),
        }
    )
    # A row that is too short only lacks values, and one with empty fields to spare loses nothing.
    spare = [f"spare{i}" for i in range(_SPARE_FIELDS)]
    wide_schema = ", ".join(f"{name} string" for name in fields + spare)
    dialect: dict[str, str] = {
        key: options[key] for key in ("sep", "delimiter", "quote", "escape") if key in options
    }
    wide = sql.from_csv("misfit", wide_schema, dialect)
    is_overfull = sql.coalesce(*(wide[name] for name in spare)).rlike(r"\S")
    is_header = reduce(operator.and_, map(_is_named, fields, header, range(len(header))))
    text = sql.concat_ws("", *fields)
    line_breaks = sql.when(text.contains("\n"), sql.size(sql.split(text, "\n")) - 1).otherwise(0)
    quote = re.escape(options.get("quote") or '"')
    unquoted = sql.regexp_replace("misfit", f"{quote}[^{quote}]*{quote}", "_")
    figures = rows.groupBy("file").agg(
        sql.count("*").alias("rows"),
        sql.count(sql.when(rows.misfit.isNotNull() & is_overfull, 1)).alias("overfull"),
        (sql.min("place") == sql.min(sql.when(is_header & rows.misfit.isNull(), rows.place))).alias(
            "has_header"
        ),
        sql.max(line_breaks).alias("line_breaks"),
        sql.max(unquoted.rlike(r"\S[ \t]*[\r\n]+\s*\S")).alias("runs_on"),
    )
    return sorted(figures.collect())


def _is_named(field: str, name: str, place: int) -> Column:
    """Spark names an empty heading by its place, and adds the place to a repeated one."""
    value = sql.coalesce(field, sql.lit("_c"))
    return value.isin(name, name.removesuffix(str(place)), f"\ufeff{name}", f'\ufeff"{name}"')


def _has_header(options: dict[str, str]) -> bool:
    return options["header"].lower() == "true"


def _text_schema(names: list[str]) -> StructType:
    return StructType([StructField(name, StringType()) for name in names])
