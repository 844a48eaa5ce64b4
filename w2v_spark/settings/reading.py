"""Where the corpus is, and how its text becomes tokens."""

from typing import Literal

from pydantic import Field

from w2v_spark.settings.base import Options


class SourceSettings(Options):
    input: list[str] = Field([], description="A file, a folder or a glob. Repeatable.")
    text_column: str | None = Field(None, description="The column of strings or of token arrays.")


class TextSettings(Options):
    tokenizer: Literal["unicode", "whitespace"] = Field("unicode", description="How to split text.")
