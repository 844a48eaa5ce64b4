"""The nodes' neighbours as sparse matrices on the driver, a shard at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from w2v_spark.core.arrays import Ints
from w2v_spark.stages.graph.shards import Shards

_NODES_AT_ONCE = 1 << 15


def neighbourhoods(shards: Shards, rows: Ints, model_size: int) -> Iterator[tuple[Ints, Any]]:
    """Some rows of the model, and a matrix of their weights for each other row.

    `rows` has the model's row for each node, or -1. Edges count in both directions, and a node's
    arcs in one direction have a mean weight of 1.
    """
    from scipy.sparse import csr_array

    for shard in shards.each():
        owners = rows[shard.nodes % len(rows)]
        distinct = np.unique(owners[owners >= 0])
        for start in range(0, len(distinct), _NODES_AT_ONCE):
            own = distinct[start : start + _NODES_AT_ONCE]
            part = shard.take(np.flatnonzero((owners >= own[0]) & (owners <= own[-1])))
            weights = np.ones(len(part.targets), np.float32)
            if part.weights is not None:
                means = (
                    np.add.reduceat(part.weights.astype(float), part.offsets[:-1]) / part.degrees
                )
                weights[:] = part.weights / means.repeat(part.degrees)
            places = np.searchsorted(own, rows[part.nodes % len(rows)]).repeat(part.degrees)
            others = rows[part.targets % len(rows)]
            entries = weights[others >= 0], (places[others >= 0], others[others >= 0])
            yield own, csr_array(entries, shape=(len(own), model_size))
