"""Where the corpus is, and how its text becomes tokens."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from w2v_spark.settings.base import Options


def _listed(value: Any) -> Any:
    """One value stands for a list of it, and a `Path` for its text."""
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


Strings = Annotated[list[str], BeforeValidator(_listed)]


class SourceSettings(Options):
    input: Strings = Field([], description="A file, a folder or a glob. Repeatable.")
    table: str | None = Field(None, description="A table of Spark's catalog, in place of --input.")
    format: Literal["text", "parquet", "csv", "jsonl"] | None = Field(
        None, description="Unset: follows from the files' extension."
    )
    text_column: str | None = Field(None, description="The column of strings or of token arrays.")
    where: str | None = Field(None, description="Use only the rows that meet this SQL condition.")


class TextSettings(Options):
    tokenizer: Literal["unicode", "whitespace", "delimiter", "chinese"] = Field(
        "unicode", description="How to split text."
    )
