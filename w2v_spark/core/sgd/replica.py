"""One partition's private copy of the parameters."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.deltas import Delta

CACHE_LINE_FLOATS = 16


@dataclass(frozen=True, eq=False)
class Replica:
    """The rows, each padded with zeros to whole cache lines, and how hard each was trained.

    `activity` sums the learning rate over every logistic term that a row took part in.
    """

    rows: Floats
    activity: Floats
    dim: int

    @classmethod
    def blank(cls, rows: int, dim: int) -> "Replica":
        width = padded(dim)
        memory = np.zeros(rows * width + CACHE_LINE_FLOATS, np.float32)
        start = -(memory.ctypes.data // memory.itemsize) % CACHE_LINE_FLOATS
        return cls(memory[start : start + rows * width].reshape(rows, width), np.zeros(rows), dim)

    @classmethod
    def of(cls, matrix: Floats) -> "Replica":
        replica = cls.blank(*matrix.shape)
        replica.matrix[:] = matrix
        return replica

    @property
    def matrix(self) -> Floats:
        return self.rows[:, : self.dim]

    def delta(self, block: slice, before: Floats) -> Delta:
        """How the touched rows of a block differ from `before`."""
        touched = np.flatnonzero(self.activity[block])
        change = self.matrix[block][touched]
        change -= before.take(touched, axis=0)
        rows = touched + block.start
        return Delta(rows, change, self.activity[rows], np.ones(len(rows), np.int32))


def padded(dim: int) -> int:
    return -(-dim // CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
