"""The digests of a run's baskets, and leaving out those that its model has learned."""

from typing import TYPE_CHECKING

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.arrays import Ints
from w2v_spark.core.digests import ALL_KEYS, MOST_COUNTED, MOST_NAMED, Digests, Kind

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

_ARRAYS, _VALUES_IN_A_ROW = 16, 50_000


def collect_digests(baskets: DataFrame, count: int, settings: "Settings") -> Digests:
    """`baskets` has the columns of a `Split`, and `count` rows."""
    kind: Kind = "named" if settings.item_column else "counted"
    limit = min(ALL_KEYS, ALL_KEYS * (MOST_NAMED if kind == "named" else MOST_COUNTED) // count)
    digest = _digest(settings)
    key = _hash("key", "time") if kind == "named" else digest
    # Spark hands over a few long arrays much faster than a row for each basket.
    lists = (sql.collect_list(sql.when(key < limit, column)) for column in (key, digest))
    learned = baskets.where(sql.size(_learned_items(settings)) > 0)
    sums = sql.sum(digest.cast("decimal(38)"))
    rows = learned.groupBy(key % _ARRAYS).agg(*lists, sums).collect()
    keys, values = (np.array([n for row in rows for n in row[at]], np.int64) for at in (1, 2))
    total = sum(int(row[3]) for row in rows) % ALL_KEYS
    if kind == "counted":
        return Digests(kind, *np.unique(keys, return_counts=True), limit, total)
    order = np.argsort(keys)
    return Digests(kind, keys[order], values[order], limit, total)


def without_known(baskets: DataFrame, known: Ints, settings: "Settings") -> DataFrame:
    starts = range(0, len(known), _VALUES_IN_A_ROW)
    rows = [(known[start : start + _VALUES_IN_A_ROW].tolist(),) for start in starts]
    arrays = baskets.sparkSession.createDataFrame(rows, "known array<long>")
    listed = sql.broadcast(arrays.select(sql.explode("known").alias("known")))
    return baskets.join(listed, _digest(settings) == listed["known"], "anti")


def _learned_items(settings: "Settings") -> str:
    """A random holdout is part of its day. What follows --holdout-after is for a later update."""
    return "earlier" if settings.holdout_after else "items"


def _digest(settings: "Settings") -> Column:
    items = sql.col(_learned_items(settings))
    if settings.item_column:
        return _hash("key", "time", sql.sort_array(sql.array_distinct(items)))
    return _hash("time", items)


def _hash(*columns: str | Column) -> Column:
    return sql.shiftrightunsigned(sql.xxhash64(*columns), 2)
