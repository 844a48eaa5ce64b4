"""Each position's context, worked out in tight loops before and after the compiled kernel's own."""

from typing import NamedTuple

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.jit import cached_njit
from w2v_spark.core.sgd.tables import ModelConfig
from w2v_spark.core.sgd.windows import Windows


class Contexts(NamedTuple):
    """For each position: the context words on each side, and what their steps are multiplied by.

    The kernel fills in `efforts`: the activity that the position gives each of those words.
    """

    before: Ints
    after: Ints
    discounts: Floats
    efforts: Floats

    @classmethod
    def of(cls, windows: Windows, config: ModelConfig) -> "Contexts":
        before, after = windows.reach.copy(), windows.reach.copy()
        _stop_at_ends(before, after, windows.sentences.offsets, config.window)
        discounts = np.ones(len(before), np.float32)
        if config.pair_discount:
            by_size = np.arange(2 * config.window + 1).clip(1) ** -float(config.pair_discount)
            discounts = by_size.astype(np.float32).take(before + after)
        return cls(before, after, discounts, np.zeros(len(before), np.float32))

    def add_activity(self, activity: Floats, ids: Ints, window: int) -> None:
        _add_activity(activity, ids, self.before, self.after, self.efforts, window)


@cached_njit
def _stop_at_ends(before: Ints, after: Ints, bounds: Ints, window: int) -> None:
    for sentence in range(len(bounds) - 1):
        start, last = bounds[sentence], bounds[sentence + 1] - 1
        for inward in range(min(window, last + 1 - start)):
            before[start + inward] = min(before[start + inward], inward)
            after[last - inward] = min(after[last - inward], inward)


@cached_njit
def _add_activity(
    activity: Floats, ids: Ints, before: Ints, after: Ints, efforts: Floats, window: int
) -> None:
    totals = np.zeros(len(ids), np.float32)
    for distance in range(1, min(window + 1, len(ids))):
        earlier, later = slice(0, len(ids) - distance), slice(distance, len(ids))
        _add_reaching(totals[later], efforts[earlier], after[earlier], distance)
        _add_reaching(totals[earlier], efforts[later], before[later], distance)
    for position in range(len(ids)):
        activity[np.uint64(ids[position])] += totals[position]


@cached_njit
def _add_reaching(totals: Floats, efforts: Floats, reach: Ints, distance: int) -> None:
    for position in range(len(totals)):
        totals[position] += efforts[position] * np.float32(reach[position] >= np.uint16(distance))
