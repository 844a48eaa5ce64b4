"""The baskets of a run: those that train, those held out, and what the model says of them."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.stages.baskets.grouping import group
from w2v_spark.stages.baskets.holdout import score_holdout
from w2v_spark.stages.baskets.items import find_descriptions, item_table
from w2v_spark.stages.baskets.times import seconds_of

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

_PARTITION_LINES = 1 << 20


@dataclass(frozen=True, eq=False)
class Baskets:
    """They are read from Spark's cache until `release`."""

    _cached: DataFrame
    _descriptions: DataFrame | None
    _figures: dict[str, int]
    settings: "Settings"

    @property
    def frame(self) -> DataFrame:
        """The baskets to train on, as one column of arrays."""
        return self._part(held=False).select("items")

    def finish(self, model: Model, previous: Model | None = None) -> Model:
        """The model with its items' descriptions, our counts and its scores on the holdout."""
        manifest = model.manifest | {"corpus": model.manifest["corpus"] | self._figures}
        items = model.items if self._descriptions is None else item_table(self._descriptions, model)
        if self._figures["held_out_baskets"]:
            held, k = self._part(held=True), self.settings.holdout_k
            if scores := score_holdout(model, self.frame, held, k, not self.settings.unordered):
                manifest["baskets"] = scores
        return dataclasses.replace(model, items=items, manifest=manifest)

    def release(self) -> None:
        self._cached.unpersist()

    def _part(self, held: bool) -> DataFrame:
        return self._cached.where(sql.col("useful") & (sql.col("held") == held))


def prepare_baskets(frame: DataFrame, settings: "Settings", base: Model | None = None) -> Baskets:
    descriptions = find_descriptions(frame, settings)
    grouped = group(frame, settings)
    size = sql.size(sql.array_distinct("items"))
    keyed = grouped.baskets.withColumn("key", _key(settings)).where(size > 0)
    marked = keyed.select("key", "items", "tied", (size > 1).alias("useful"), _held(settings))
    # Spark does not merge the small partitions of a plan that it caches, and each costs a task.
    slots = frame.sparkSession.sparkContext.defaultParallelism
    parts = max(slots, grouped.figures["order_lines"] // _PARTITION_LINES)
    cached = marked.repartition(parts).persist()
    try:
        useful, held = cached["useful"], cached["held"]
        counts = cached.agg(
            sql.count("*").alias("baskets"),
            sql.count_if(~useful).alias("single_item_baskets"),
            sql.count_if(useful & ~held).alias("training_baskets"),
            sql.count_if(useful & held).alias("held_out_baskets"),
            sql.count_if(useful & cached["tied"]).alias("tied_baskets"),
            sql.max(sql.size("items")).alias("largest_basket"),
        ).collect()[0]
        figures = grouped.figures | counts.asDict()
        _report(figures, settings)
    except BaseException:
        cached.unpersist()
        raise
    return Baskets(cached, descriptions, figures, settings)


def _key(settings: "Settings") -> Column:
    """What names a basket, whatever else is in the input."""
    if settings.session_gap:
        return sql.concat_ws("@", "basket", sql.col("time").cast("string"))
    if settings.item_column:
        return sql.col("basket")
    content = sql.md5(sql.array_join("items", "\0"))
    if not settings.holdout:
        return content
    # Equal baskets must fall on both sides, or the commonest would never be seen in training.
    occurrence = sql.row_number().over(Window.partitionBy(content).orderBy("time"))
    return sql.concat_ws("@", content, occurrence.cast("string"))


def _held(settings: "Settings") -> Column:
    if settings.holdout_after:
        return (sql.col("time") >= seconds_of(sql.lit(settings.holdout_after))).alias("held")
    return (sql.pmod(sql.xxhash64("key"), 1 << 30) < settings.holdout * (1 << 30)).alias("held")


def _report(figures: dict[str, int], settings: "Settings") -> None:
    shown = {name: f"{count or 0:,}" for name, count in figures.items()}
    account = (
        "{order_lines} order lines make {baskets} baskets: {single_item_baskets} of a single item, "
        "{training_baskets} to train on and {held_out_baskets} held out"
    ).format_map(shown)
    if not figures["training_baskets"] + figures["held_out_baskets"]:
        flags = "--basket-column, --item-column" if settings.item_column else "--delimiter"
        flags += ", --session-gap" if settings.session_gap else ""
        raise UserError(
            f"{account}. Training needs baskets of two items. Check {flags} and --where."
        )
    if settings.holdout or settings.holdout_after:
        flag = "--holdout" if settings.holdout else "--holdout-after"
        if not figures["training_baskets"] or not figures["held_out_baskets"]:
            raise UserError(f"{account}. Choose a {flag} that leaves baskets on both sides.")
    if 2 * figures["tied_baskets"] > figures["training_baskets"] + figures["held_out_baskets"]:
        log.warning(
            "In most baskets, all lines have the same --order-column, so their order is arbitrary. "
            "Leave it out, or give it as --time-column."
        )
    log.info("%s; the largest has %s items", account, shown["largest_basket"])
