"""How rows become baskets, what is held out, and the defaults that suit baskets."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field, model_validator

from w2v_spark.settings.base import Options

BASKET_DEFAULTS: dict[str, Any] = {"unordered": True, "sample": 0, "max_sentence_length": 100_000}


class BasketSettings(Options):
    baskets: bool = Field(
        False, description="Each row is a basket: an array of ids, or ids between delimiters."
    )
    basket_column: str | None = Field(None, description="The column that names a line's basket.")
    item_column: str | None = Field(None, description="The column of item ids.")

    @property
    def is_baskets(self) -> bool:
        return self.baskets or self.item_column is not None

    @model_validator(mode="before")
    @classmethod
    def _fill_basket_defaults(cls, given: Any) -> Any:
        if not isinstance(given, Mapping) or not (given.get("baskets") or given.get("item_column")):
            return given
        return {k: v for k, v in BASKET_DEFAULTS.items() if k in cls.model_fields} | dict(given)
