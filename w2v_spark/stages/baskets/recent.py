"""Counting each item's recent sales, for the trend in the score and for `sold_within`."""

import math
import time

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.text.buffers import places_in, to_numpy
from w2v_spark.model import Model
from w2v_spark.model.recommend.trends import (
    DAY_SECONDS,
    HALF_LIFE_SECONDS,
    as_tables,
    last_sold,
    recent_sales,
)
from w2v_spark.spark.parcels import Parcels


def with_recent_sales(
    model: Model, training: DataFrame, is_timed: bool, base: Model | None
) -> Model:
    """An update adds to its base's sales. Without times, it counts as the next day.

    A basket of one item is a sale too. It stays out of the trend, as it does of the model's counts.
    """
    before = recent_sales(base) if base else None
    # One day's sales beside a whole history's counts would look like a trend.
    if before is None and (base or not is_timed):
        return model
    until = base.record.recent_until if base else None
    then = -math.inf if until is None else until
    if not is_timed:
        training = training.withColumn("time", sql.lit(then + DAY_SECONDS))
    # A mistyped year must not make all other sales old, nor a backfilled day turn the clock back.
    is_past = sql.col("time") <= time.time() + DAY_SECONDS
    latest = training.agg(sql.max(sql.when(is_past, sql.col("time"))), sql.max("time")).collect()[0]
    now = max(then, latest[1] if latest[0] is None else latest[0])
    age = now - sql.col("time")
    weight = sql.pow(0.5, age / HALF_LIFE_SECONDS) * (
        sql.size(sql.array_distinct("items")) > 1
    ).cast("int")
    lines = training.where(age >= 0).select(weight.alias("weight"), "time", "items")
    # Whole numbers add up to the same in any order.
    totals = sql.sum(sql.round(1000 * lines["weight"])), sql.max("time")
    by_item = lines.withColumn("item", sql.explode("items")).groupBy("item")
    counted = Parcels.of(by_item.agg(*totals)).collect()
    # The last place takes the items that the model lacks.
    words, sales, times = (
        model.word_array,
        np.zeros(len(model) + 1),
        np.full(len(model) + 1, -np.inf),
    )
    if counted:
        items, weights, last = pa.Table.from_batches(counted).columns
        rows = places_in(items.cast(pa.large_string()), words)
        sales[rows], times[rows] = to_numpy(weights) / 1000, to_numpy(last)
    knows_times = True
    if base and before is not None:
        rows, earlier = places_in(base.word_array, words), last_sold(base)
        sales[rows] += 0.5 ** ((now - then) / HALF_LIFE_SECONDS) * before
        knows_times = earlier is not None
        if earlier is not None:
            times[rows] = np.maximum(times[rows], earlier)
    tables = model.tables | as_tables(sales[:-1], times[:-1] if knows_times else None)
    return model.with_changes(tables=tables).with_record(recent_until=now)
