"""Counting how often each item's customers bought it again."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.text.buffers import places_in, to_numpy
from w2v_spark.model import Model
from w2v_spark.model.recommend import rebuying
from w2v_spark.spark.parcels import Parcels


def with_rebuying(
    model: Model, baskets: DataFrame, has_customers: bool, base: Model | None
) -> Model:
    """An update keeps the rates of its base, since the model does not know who bought what."""
    rates = np.zeros(len(model))
    if base and rebuying.TABLE in base.tables:
        rates[places_in(base.word_array, model.word_array)] = rebuying.stored_rates(base)
    elif base or not has_customers:
        return model
    else:
        lines = baskets.dropna(subset=["customer"])
        lines = lines.select("customer", sql.explode(sql.array_distinct("items")).alias("item"))
        totals = lines.groupBy("item").agg(sql.count("*"), sql.count_distinct("customer"))
        if counted := Parcels.of(totals).collect():
            items, purchases, buyers = pa.Table.from_batches(counted).columns
            rows = places_in(items.cast(pa.large_string()), model.word_array)
            found = rebuying.log_rates(to_numpy(purchases)[rows >= 0], to_numpy(buyers)[rows >= 0])
            rates[rows[rows >= 0]] = found
    return model.with_changes(tables=model.tables | rebuying.as_tables(rates))
