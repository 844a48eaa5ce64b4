"""Which items customers buy again: milk, but not a kettle."""

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.text.buffers import to_arrow, to_numpy
from w2v_spark.model.contents import Contents

TABLE = "rebuying"
# Each item's counts start from this many imagined purchases, at the whole shop's rate.
_USUAL_PURCHASES = 20


def log_rates(purchases: Ints | Floats, buyers: Ints | Floats) -> Floats:
    """The log of the share of each item's purchases that were repeats, over the shop's share."""
    repeats = purchases - buyers
    usual = (repeats.sum() + 1) / (purchases.sum() + 1)
    rates = (repeats + _USUAL_PURCHASES * usual) / (purchases + _USUAL_PURCHASES)
    logs: Floats = np.log(rates / usual)
    return logs


def stored_rates(model: Contents) -> Floats:
    """0 where nothing is known."""
    if (table := model.tables.get(TABLE)) is None:
        return np.zeros(len(model))
    rates = to_numpy(table["log_rate"])[: len(model)]
    return np.pad(rates, (0, len(model) - len(rates)))


def as_tables(rates: Floats) -> dict[str, pa.Table]:
    return {TABLE: pa.table({"log_rate": to_arrow(rates.astype(np.float32))})}
