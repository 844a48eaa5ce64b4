"""What sells now. A model of timed baskets keeps a count of each item's recent sales."""

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Floats
from w2v_spark.core.text.buffers import to_arrow, to_numpy
from w2v_spark.model.contents import Contents

DAY_SECONDS = 86_400
# A sale counts half after this long.
HALF_LIFE_SECONDS = 14 * DAY_SECONDS


def recent_sales(model: Contents) -> Floats | None:
    if (table := model.tables.get("recent")) is None:
        return None
    # Items that never trained come last, and may have been added or removed since.
    sales = to_numpy(table["sales"])[: len(model)]
    return np.pad(sales, (0, len(model) - len(sales)))


def as_tables(sales: Floats) -> dict[str, pa.Table]:
    return {"recent": pa.table({"sales": to_arrow(sales.astype(np.float32))})}


def log_trends(model: Contents) -> Floats:
    """The log of each item's recent sales over those that its whole count predicts."""
    if (sales := recent_sales(model)) is None:
        return np.zeros(len(model))
    expected = model.counts * (sales.sum(dtype=np.float64) / model.counts.sum())
    # The added sale keeps an item of which little is known near 0.
    trends: Floats = np.log((sales + 1) / (expected + 1))
    return trends
