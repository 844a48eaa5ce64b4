"""Where the corpus is, and how its files are read."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from w2v_spark.settings.base import Options


def _values_as_text(options: Any) -> Any:
    return {k: str(v) for k, v in options.items()} if isinstance(options, dict) else options


ReaderOptions = Annotated[dict[str, str], BeforeValidator(_values_as_text)]


class SourceSettings(Options):
    input: list[str] = Field(default=[], description="A file, a folder or a glob. Repeatable.")
    table: str | None = Field(
        default=None, description="A table of Spark's catalog, in place of --input."
    )
    format: Literal["text", "parquet", "csv", "jsonl"] | None = Field(
        default=None, description="Unset: follows from the files' extension."
    )
    text_column: str | None = Field(
        default=None, description="The column of strings or of token arrays."
    )
    where: str | None = Field(
        default=None, description="Use only the rows that meet this SQL condition."
    )
    separator: str | None = Field(
        default=None,
        min_length=1,
        description="Between CSV fields. Unset: a comma, or a tab in .tsv.",
    )
    encoding: str | None = Field(
        default=None, description="Of text, CSV or JSON files. Unset: UTF-8."
    )
    reader_options: ReaderOptions = Field(
        default={}, description="Options for Spark's reader, as in --reader-options.header false."
    )
    max_malformed_share: float = Field(
        default=0.05, ge=0, le=1, description="Stop if more of the CSV or JSON rows are malformed."
    )
