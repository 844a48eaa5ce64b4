"""Signs that a word2vec binary without newlines has lost or gained a byte.

Nothing frames its records. The rest of the damaged vector is read one byte off, which gives its
numbers random exponents. The next word takes up the slack, and all after it reads as before.
"""

import numpy as np

from w2v_spark.core.arrays import Floats

# Ratios to the largest number of the median vector, and of the vector with the second largest.
_HUGE, _TINY, _LONE_HUGE = 2.0**24, 2.0**-44, 2.0**8
_BLOCK_BYTES = 1 << 20


class Shifts:
    """Takes each record in turn, and keeps two numbers of each."""

    def __init__(self, dim: int) -> None:
        self._dim, self._pending, self._words = dim, bytearray(), 0
        self._extremes: list[Floats] = []
        # The words whose first byte belongs to, or has gone to, the vector before them.
        self._broken: list[int] = []
        self._last_byte = 0

    def add(self, word: bytes, values: bytes) -> None:
        self._words += 1
        if not word.isascii():
            # Either a UTF-8 lead byte went to that vector, or a negative number's last byte came.
            is_inside, after_lead = 0x80 <= word[0] < 0xC0, self._last_byte >= 0xC2
            if is_inside and (after_lead or word[0] >= 0xBC) and len(self._broken) < 2:
                self._broken.append(self._words)
        self._last_byte = values[-1]
        self._pending += values
        if len(self._pending) >= _BLOCK_BYTES:
            self._measure()

    def first_sign(self) -> str | None:
        self._measure()
        largest, smallest = np.concatenate(self._extremes, axis=1).astype(np.float64)
        # NaN and infinity have a refusal of their own.
        peaks = np.sort(largest[np.isfinite(largest) & (largest > 0)])
        if len(peaks) < 2:
            return None
        usual = peaks[(len(peaks) - 1) // 2]
        for row in np.flatnonzero(largest > min(_HUGE * usual, _LONE_HUGE * peaks[-2]))[:1]:
            return f"word {row + 1:,} has a number of size {largest[row]:.0e}, far above the rest"
        # If there are many such numbers or words, they are no damage. The file may have unused
        # dimensions, or GBK text.
        tiny = np.flatnonzero(smallest < _TINY * usual)
        if len(tiny) == 1 and largest[row := tiny[0]] > usual / _LONE_HUGE:
            return f"word {row + 1:,} has a number of size {smallest[row]:.0e}, far below the rest"
        if len(self._broken) == 1:
            return f"word {self._broken[0]:,} alone begins in the middle of a character"
        return None

    def _measure(self) -> None:
        sizes = np.abs(np.frombuffer(bytes(self._pending), "<f4")).reshape(-1, self._dim)
        self._pending.clear()
        with np.errstate(invalid="ignore"):
            smallest = sizes.min(axis=1, where=sizes > 0, initial=np.inf)
            self._extremes.append(np.stack([sizes.max(axis=1), smallest]))
