"""How text becomes tokens."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from w2v_spark.core.text.pairs import MAX_CONNECTORS
from w2v_spark.settings.base import Options


class TextSettings(Options):
    tokenizer: Literal["unicode", "whitespace", "delimiter", "chinese"] = Field(
        default="unicode",
        description="Runs of letters and digits; split at spaces; split at --delimiter; or "
        "Chinese words. From Python, also a function.",
    )
    delimiter: str = Field(
        default=",", min_length=1, description="What --tokenizer delimiter splits at; \\t is a tab."
    )
    lowercase: bool | None = Field(
        default=None, description="Make text lower case. Unset: only under unicode and chinese."
    )
    split_sentences: bool = Field(
        default=False, description="End a sentence at . ! ? and 。, not only at the end of a row."
    )
    stop_words: str | None = Field(
        default=None, description="A file of tokens to drop, one a line."
    )
    user_dictionary: str | None = Field(
        default=None,
        description="A file of words that --tokenizer chinese keeps whole, one a line.",
    )
    max_unreadable_share: float = Field(
        default=0.001, ge=0, le=1, description="Stop if more of the tokens have invalid bytes."
    )
    phrase_passes: int = Field(
        default=0, ge=0, le=8, description="Passes that join pairs of tokens, as in new_york."
    )
    phrase_score: Literal["npmi", "discounted"] = Field(
        default="npmi",
        description="Normalized mutual information, or the paper's discounted score.",
    )
    phrase_threshold: float | None = Field(
        default=None,
        description="Join the pairs that score more. Unset: 0.5 for npmi, 100 for discounted.",
    )
    phrase_min_count: int = Field(
        default=5, ge=1, description="Rarer pairs are never joined. Also the paper's discount."
    )
    phrase_connectors: list[str] = Field(
        default=[],
        max_length=MAX_CONNECTORS,
        description="A word that may stand only inside a phrase, such as 'of'. Repeatable.",
    )

    @field_validator("tokenizer", mode="wrap")
    @classmethod
    def _allow_function(cls, value: Any, check_name: Callable[[Any], str]) -> Any:
        return value if callable(value) else check_name(value)

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        if self.delimiter != "," and self.tokenizer != "delimiter":
            raise ValueError(
                "--delimiter needs --tokenizer delimiter. Between CSV fields, it is --separator."
            )
        if self.user_dictionary and self.tokenizer != "chinese":
            raise ValueError("--user-dictionary needs --tokenizer chinese.")
        if self.phrase_score == "npmi" and not -1 <= (self.phrase_threshold or 0) < 1:
            raise ValueError(
                "NPMI lies between -1 and 1. Set --phrase-threshold in that range, "
                "or use --phrase-score discounted."
            )
        return self
