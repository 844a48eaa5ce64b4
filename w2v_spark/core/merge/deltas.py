"""Rows on their way to a replica and changes on their way back, in few bytes.

Rows go out as bfloat16, and changes return as int8 with a scale for each row. The home keeps
float32, and a change is taken against the rounded row, so rounding does not build up.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from w2v_spark.core.arrays import Floats, Ints

# Float32, or bfloat16 as uint16, which NumPy has no type for.
SentRows = NDArray[Any]


def to_send(rows: Floats, compact: bool) -> SentRows:
    if not compact:
        return rows
    bits = rows.view(np.uint32) + np.uint32(0x8000)
    bits >>= np.uint32(16)
    return bits.astype(np.uint16)


def received(rows: SentRows) -> Floats:
    if rows.dtype == np.float32:
        return rows
    bits = rows.astype(np.uint32)
    bits <<= np.uint32(16)
    return bits.view(np.float32)


@dataclass(frozen=True, eq=False)
class Delta:
    """One replica's change to some rows of a block: `steps` times each row's scale."""

    rows: Ints
    steps: NDArray[Any]
    scales: Floats
    activity: Floats

    @classmethod
    @np.errstate(all="ignore")  # Divergence is reported after the merge.
    def of(cls, rows: Ints, change: Floats, activity: Floats, compact: bool) -> "Delta":
        """`change` is used up."""
        scales: Floats = np.ones(len(rows), np.float32)
        steps: NDArray[Any] = change
        if compact:
            # As integers, magnitudes keep their order, NaN is the largest, and `max` is quick.
            largest = (change.view(np.int32) & np.int32(0x7FFFFFFF)).max(axis=1)
            scales = largest.view(np.float32).clip(1e-30) / np.float32(127)
            change *= 1 / scales[:, None]
            steps = np.rint(change, out=change).astype(np.int8)
        return cls(rows.astype(np.int32), steps, scales, activity.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Total:
    """The change to some rows of a block, summed over the `replicas` that touched each."""

    # What a row carries beside its values.
    BYTES_A_ROW: ClassVar[int] = 16

    rows: Ints
    change: Floats
    activity: Floats
    replicas: Ints

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, deltas: Iterable[Delta], size: int, dim: int) -> "Total":
        """The deltas to a block of `size` rows, added in their order, which fixes the rounding."""
        change = np.zeros((size, dim), np.float32)
        activity, replicas = np.zeros(size, np.float32), np.zeros(size, np.int32)
        for delta in deltas:
            rows = delta.rows.astype(np.intp)
            added = delta.steps.astype(np.float32)
            added *= delta.scales[:, None]
            added += change.take(rows, axis=0)
            change[rows] = added
            activity[rows] += delta.activity
            replicas[rows] += 1
        rows = np.flatnonzero(replicas)
        return cls(rows, change.take(rows, axis=0), activity[rows], replicas[rows])
