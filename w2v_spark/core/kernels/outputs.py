"""The objectives of the compiled kernel: each only chooses output rows and their signs.

A run of positions gets its outputs as consecutive tiles of SLOTS slots. `first_tile[i]` is where
position `i`'s tiles start. An unused slot has the sign 0 and names any row of the tile.
"""

import numpy as np
from numba import njit

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.kernels.step import SLOTS


@njit(inline="always")
def noise_word(slots: Ints, counter: int) -> int:
    """`NoiseTable.draw(mix(counter))`, for one counter."""
    bits = np.uint64(counter) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    slot = ((bits >> np.uint64(32)) * np.uint64(len(slots))) >> np.uint64(32)
    own = np.uint64(np.uint32(bits) < slots[slot, 0])
    alias = np.uint64(slots[slot, 1])
    # Arithmetic, since the CPU cannot predict this branch.
    return np.int64(alias + own * (slot - alias))  # type: ignore[return-value]


@njit(inline="always")
def choose_by_noise(
    targets: Ints,
    negative: int,
    tile: int,
    slots: Ints,
    counter: int,
    logit_offsets: Floats,
    chosen: tuple[Ints, Ints, Floats, Floats],
) -> None:
    """The target, then `negative` noise words. NCE is the case that has logit offsets."""
    first_tile, words, signs, offsets = chosen
    tiles = -(-(negative + 1) // tile)
    nce = len(logit_offsets) > 0
    for position, target in enumerate(targets):
        first_tile[position + 1] = (position + 1) * tiles
        for draw in range(tiles * tile):
            word, sign = np.int64(target), np.float32(draw == 0)
            if 0 < draw <= negative:
                word = noise_word(slots, counter + position * negative + draw - 1)
                sign = -np.float32(nce | (word != target))
            slot = np.uint64((position * tiles + draw // tile) * SLOTS + draw % tile)
            words[slot], signs[slot] = word, sign
            if nce:
                offsets[slot] = logit_offsets[word]


@njit(inline="always")
def choose_by_tree(
    targets: Ints,
    tile: int,
    codes: tuple[Ints, Ints, Ints],
    chosen: tuple[Ints, Ints, Floats, Floats],
) -> None:
    """The inner nodes above the target. A 0 bit is the true label."""
    first_tile, words, signs, _ = chosen
    nodes, bits, starts = codes
    tiles = 0
    for position, target in enumerate(targets):
        end = starts[target + 1]
        for start in range(starts[target], end, tile):
            for place in range(tile):
                step, slot = (
                    np.uint64(min(start + place, end - 1)),
                    np.uint64(tiles * SLOTS + place),
                )
                words[slot] = nodes[step]
                signs[slot] = (start + place < end) * (1 - 2 * np.int32(bits[step]))
            tiles += 1
        first_tile[position + 1] = tiles
