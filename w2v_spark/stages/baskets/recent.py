"""Counting each item's recent sales, for the trend in the score."""

import math
import time

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.text.buffers import places_in, to_numpy
from w2v_spark.model import Model
from w2v_spark.model.recommend.trends import DAY_SECONDS, HALF_LIFE_SECONDS, as_tables, recent_sales
from w2v_spark.spark.parcels import Parcels

# An older sale counts for less than a thousandth.
_REMEMBERED_SECONDS = 10 * HALF_LIFE_SECONDS


def with_recent_sales(
    model: Model, training: DataFrame, is_timed: bool, base: Model | None
) -> Model:
    """An update adds to its base's sales. Without times, it counts as the next day."""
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
    lines = training.where(age.between(0, _REMEMBERED_SECONDS)).select(
        sql.explode("items").alias("item"), sql.pow(0.5, age / HALF_LIFE_SECONDS).alias("weight")
    )
    # Whole numbers add up to the same in any order.
    thousandths = sql.sum(sql.round(1000 * lines["weight"]))
    counted = Parcels.of(lines.groupBy("item").agg(thousandths)).collect()
    words, sales = model.word_array, np.zeros(len(model) + 1)
    if counted:
        items, weights = pa.Table.from_batches(counted).columns
        # The last place takes the items that the model lacks.
        sales[places_in(items.cast(pa.large_string()), words)] = to_numpy(weights) / 1000
    if base and before is not None:
        kept = 0.5 ** ((now - then) / HALF_LIFE_SECONDS)
        sales[places_in(base.word_array, words)] += kept * before
    tables = model.tables | as_tables(sales[:-1])
    return model.with_changes(tables=tables).with_record(recent_until=now)
