"""What a round changed: only the touched rows travel, a row block at a time."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Delta:
    """The change to some rows of one block, summed over the `replicas` that touched each."""

    rows: Ints
    change: Floats
    activity: Floats
    replicas: Ints


class DeltaSum:
    """A running total of the deltas to one block."""

    def __init__(self, block: slice, dim: int) -> None:
        size = block.stop - block.start
        self._first_row = block.start
        self._change = np.zeros((size, dim), np.float32)
        self._activity = np.zeros(size)
        self._replicas = np.zeros(size, np.int32)

    @np.errstate(all="ignore")  # Divergence is reported after the merge.
    def add(self, delta: Delta) -> None:
        rows = delta.rows - self._first_row
        self._change[rows] = self._change.take(rows, axis=0) + delta.change
        self._activity[rows] += delta.activity
        self._replicas[rows] += delta.replicas

    def result(self) -> Delta:
        touched = np.flatnonzero(self._replicas)
        return Delta(
            touched + self._first_row,
            self._change.take(touched, axis=0),
            self._activity[touched],
            self._replicas[touched],
        )
