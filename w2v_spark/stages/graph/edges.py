"""From the user's rows to clean edges, with an account of those that were left out."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as sql

from w2v_spark.core.digests import ALL_KEYS, Digests
from w2v_spark.errors import NothingToLearnError, UserError
from w2v_spark.spark.parcels import cache
from w2v_spark.stages.read.failures import plain_read_errors
from w2v_spark.stages.read.ids import by_hash, id_column

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# Any number of weights below this add up without overflow.
_HEAVIEST = 1e200
_LEFT_OUT = {
    "blank_ids": "have a blank id",
    "unreadable_ids": "have invalid bytes in an id",
    "zero_weights": "have a weight of 0",
}


@dataclass(frozen=True, eq=False)
class Edges:
    """Rows of `source`, `target` and `weight`, in Spark's cache until `release`.

    The two directions of an edge are held out together, or one would give the other away.
    """

    training: DataFrame
    held: DataFrame
    figures: dict[str, int]
    digest: Digests
    release: Callable[[], None]

    @classmethod
    def of(cls, frame: DataFrame, settings: "Settings") -> "Edges":
        rows = _judged_rows(frame, settings)
        release = cache(rows)
        try:
            with plain_read_errors():
                found = _totals(rows, settings)
            _check(found, settings)
        except BaseException:
            release()
            raise
        figures = {name: found[name] for name in ("edge_rows", *_LEFT_OUT, "held_out_rows")}
        nothing = np.zeros(0, np.int64)
        digest = Digests("whole", nothing, nothing, total=int(found.digest) % ALL_KEYS)
        used = rows.where(rows["fault"].isNull())
        training = used.where("not is_held").select("source", "target", "weight")
        return cls(
            training, used.where("is_held").select("source", "target"), figures, digest, release
        )


def _judged_rows(frame: DataFrame, settings: "Settings") -> DataFrame:
    given = settings.weight_column
    rows = frame.select(
        id_column(frame, settings.source_column or "", "--source-column").alias("source"),
        id_column(frame, settings.target_column or "", "--target-column").alias("target"),
        (id_column(frame, given, "--weight-column") if given else sql.lit("1")).alias("written"),
    ).withColumn("weight", sql.expr("try_cast(written as double)"))
    source, target, weight = rows["source"], rows["target"], rows["weight"]
    fault = (
        sql.when(source.isNull() | target.isNull(), "blank_ids")
        # Spark decodes an invalid byte as U+FFFD, so two such ids could pass for one.
        .when(sql.concat(source, target).rlike("\ufffd"), "unreadable_ids")
        .when(weight == 0, "zero_weights")
        # Spark sorts NaN above every number.
        .when(weight.isNull() | (weight < 0) | (weight >= _HEAVIEST), "bad_weights")
    )
    is_held = (source != target) & by_hash(settings.holdout, *_in_order(source, target))
    bad_weight = sql.when(fault == "bad_weights", sql.coalesce(rows["written"], sql.lit("")))
    judged = {"fault": fault, "is_held": is_held, "written": bad_weight}
    return rows.withColumns(judged)


def _in_order(source: Column, target: Column) -> tuple[Column, Column]:
    return sql.least(source, target), sql.greatest(source, target)


def _totals(rows: DataFrame, settings: "Settings") -> Row:
    is_used, ends = rows["fault"].isNull(), (rows["source"], rows["target"])
    ends = ends if settings.directed else _in_order(*ends)
    # Two halves of a hash add up as plain numbers, which is much quicker than as a decimal.
    hashes = sql.when(is_used, sql.xxhash64(*ends, "weight", sql.lit(settings.directed)))
    high, low = (sql.sum(sql.shiftright(hashes, by) % 2**24).cast("decimal(38)") for by in (32, 0))
    return rows.agg(
        sql.count("*").alias("edge_rows"),
        sql.count_if(is_used).alias("used"),
        *(sql.count_if(rows["fault"] == name).alias(name) for name in (*_LEFT_OUT, "bad_weights")),
        sql.min("written").alias("bad_weight"),
        sql.count_if(is_used & rows["is_held"]).alias("held_out_rows"),
        (high * 2**30 + low).alias("digest"),
    ).collect()[0]


def _check(found: Row, settings: "Settings") -> None:
    rows = f"{found.edge_rows:,}"
    if found.bad_weights:
        example = f"{found.bad_weight!r:.80}" if found.bad_weight else "a blank"
        raise UserError(
            f"{found.bad_weights:,} of {rows} edges have a --weight-column that is not a number "
            f"from 0 up, such as {example}. Correct them, or leave them out with --where."
        )
    if found.unreadable_ids > settings.max_unreadable_share * found.edge_rows:
        raise UserError(
            f"{found.unreadable_ids:,} of {rows} edges have invalid bytes in an id. Save the input "
            "as UTF-8, or give its --encoding. If it is only damaged, raise --max-unreadable-share."
        )
    for name, fault in _LEFT_OUT.items():
        if found[name]:
            log.warning("%s of %s edges %s, and are left out.", f"{found[name]:,}", rows, fault)
    if not found.used:
        raise NothingToLearnError(
            f"The input is empty: none of its {rows} rows is an edge. Check --input, --where, "
            "--source-column and --target-column."
        )
    if settings.holdout and not 0 < found.held_out_rows < found.used:
        raise NothingToLearnError(
            f"{found.held_out_rows:,} of {found.used:,} edges are held out. Choose a --holdout "
            "that leaves edges on both sides."
        )
