"""Drawing noise words in constant time, by Walker's alias method."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats, Hashes, Ints


def noise_probabilities(counts: Ints, exponent: float) -> Floats:
    weights = np.where(counts > 0, counts.clip(1).astype(np.float64) ** exponent, 0)
    return np.asarray(weights / weights.sum())


@dataclass(frozen=True, eq=False)
class NoiseTable:
    """Slot `w` gives word `w` where 32 random bits fall below `slots[w, 0]`, else `slots[w, 1]`."""

    slots: Ints

    @classmethod
    def of(cls, probabilities: Floats) -> "NoiseTable":
        """Light words fill their slots from the heavy ones, in one sweep over both."""
        share = probabilities * len(probabilities)
        is_heavy = share >= min(1, share.max())
        light, heavy = np.flatnonzero(~is_heavy), np.flatnonzero(is_heavy)
        lacking = np.concatenate([[0], np.cumsum(1 - share[light])])
        spare = np.cumsum(share[heavy] - 1)
        alias = np.arange(len(share))
        alias[light] = heavy[np.searchsorted(spare, lacking[:-1], "right").clip(max=len(heavy) - 1)]
        # A heavy word that gave more than it could spare is filled by the next one.
        alias[heavy[:-1]] = heavy[1:]
        given = lacking[np.searchsorted(lacking, spare).clip(max=len(light))]
        share[heavy] = 1 - (given - spare)
        thresholds = (share * 2**32).clip(0, 2**32 - 1)
        return cls(np.column_stack([thresholds, alias]).astype(np.uint32))

    def draw(self, random_bits: Hashes) -> Ints:
        """A word for each 64 random bits."""
        half = np.uint64(32)
        slot = ((random_bits >> half) * np.uint64(len(self.slots)) >> half).astype(np.int64)
        own = random_bits.astype(np.uint32) < self.slots[slot, 0]
        return np.where(own, slot, self.slots[slot, 1])
