"""From order lines to the baskets that train."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, functions

from w2v_spark.model import Model
from w2v_spark.stages.read import find_column

if TYPE_CHECKING:
    from w2v_spark.settings import Settings


@dataclass(frozen=True, eq=False)
class Baskets:
    frame: DataFrame

    def finish(self, model: Model) -> Model:
        return model

    def release(self) -> None:
        self.frame.unpersist()


def prepare_baskets(frame: DataFrame, settings: "Settings") -> Baskets:
    basket = find_column(frame, settings.basket_column or "", "--basket-column")
    item = find_column(frame, settings.item_column or "", "--item-column").cast("string")
    items = functions.array_sort(functions.collect_set(item)).alias("items")
    return Baskets(frame.groupBy(basket).agg(items).select("items"))
