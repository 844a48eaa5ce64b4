"""Partners for items that never trained, borrowed from the trained items most like them."""

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Ints, ranges
from w2v_spark.model.contents import INFERRED_TABLE, Contents
from w2v_spark.model.matrices import read_rows
from w2v_spark.model.recommend.pairs import Pairs
from w2v_spark.model.recommend.partners import TABLE, WIDTH, has_partners, widths_of
from w2v_spark.model.search import top_k, unit_rows

# Each new item takes the mean of so many, found among this many best sellers.
_LENDERS, _MOST_SEARCHED = 8, 50_000
_BLOCK_ITEMS = 1024


def inferred_partners(model: Contents) -> dict[str, pa.Table]:
    """The table for a model whose last rows were just inferred, if it has partners at all."""
    if not has_partners(model) or not model.inferred:
        return {}
    size, pairs = len(model) - model.inferred, Pairs.from_table(model.tables[TABLE])
    searched = unit_rows(read_rows(model.input_rows, 0, min(size, _MOST_SEARCHED)))
    lenders, _ = top_k(unit_rows(read_rows(model.input_rows, size, len(model))), searched, _LENDERS)
    widths = widths_of(model.assumed_counts, 0.5)
    asking = _borrowed(pairs, lenders, size, widths)
    offered = _borrowed(
        Pairs.summed(pairs.partners, pairs.items, pairs.values), lenders, size, widths
    )
    both = Pairs.joined([asking, Pairs(offered.partners, offered.items, offered.values)])
    return {INFERRED_TABLE: both.sorted().to_table(model.tables[TABLE].column_names[2:])}


def _borrowed(pairs: Pairs, lenders: Ints, size: int, widths: Ints) -> Pairs:
    """For each new item, the strongest of the mean of its lenders' rows."""
    # A best seller is the partner of nearly every item, and lends only its strongest rows.
    pairs = pairs.best(np.abs(pairs.values).sum(axis=1), np.full(size, 2 * WIDTH))
    offsets, blocks = pairs.offsets(size), []
    for first in range(0, len(lenders), _BLOCK_ITEMS):
        block = lenders[first : first + _BLOCK_ITEMS]
        lengths = offsets[block + 1] - offsets[block]
        rows = pairs[ranges(offsets[block.ravel()], lengths.ravel())]
        items = (size + first + np.arange(len(block))).repeat(lengths.sum(axis=1))
        mean = Pairs.summed(items, rows.partners, rows.values / np.float32(block.shape[1]))
        blocks.append(mean.best(np.abs(mean.values).sum(axis=1), widths))
    return Pairs.joined(blocks)
