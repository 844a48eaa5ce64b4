"""The private copy of some rows that one task trains."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats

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


def padded(dim: int) -> int:
    return -(-dim // CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS
