"""From the user's files or table to a DataFrame."""

from typing import TYPE_CHECKING

from pyspark.sql import Column, DataFrame, SparkSession

from w2v_spark.errors import UserError

if TYPE_CHECKING:
    from w2v_spark.settings.reading import SourceSettings


def check_source(settings: "SourceSettings") -> None:
    """Refuse what can be refused before Spark starts."""
    if not settings.input and not settings.table:
        raise UserError("There is nothing to read. Give --input PATH or --table NAME.")


def read_source(spark: SparkSession, settings: "SourceSettings") -> DataFrame:
    """Every row and column of the source."""
    if settings.table:
        return spark.table(settings.table)
    kind = {"jsonl": "json"}.get(settings.format or "", settings.format or "text")
    return spark.read.load(settings.input, kind, header=True)


def filter_rows(frame: DataFrame, settings: "SourceSettings") -> DataFrame:
    return frame.where(settings.where) if settings.where else frame


def find_column(frame: DataFrame, name: str, flag: str) -> Column:
    for found in frame.columns:
        if found.strip().lower() == name.strip().lower():
            return frame[f"`{found}`"]
    raise UserError(f"There is no column '{name}'. Set {flag} to one of {frame.columns}.")


def text_column(frame: DataFrame, name: str | None) -> Column:
    default = frame.columns[0] if len(frame.columns) == 1 else "text"
    return find_column(frame, name or default, "--text-column")
