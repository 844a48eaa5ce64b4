"""How the compiled kernel chooses a position's output rows and their signs, by objective."""

from typing import Any, NamedTuple

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.jit import cached_njit, inlined, mix_one
from w2v_spark.core.sgd.kernels.step import SLOTS, address, prefetch_row

# A draw of noise serves again this many positions later, while its rows are still in the cache.
NOISE_PERIOD = 32


class Chosen(NamedTuple):
    """The outputs of a run of positions, as consecutive tiles of SLOTS slots.

    Position `i` has tiles `first_tile[i]` to `first_tile[i + 1]`. An unused slot has the sign 0,
    so its row does not move.
    """

    first_tile: Ints
    rows: Ints
    signs: Floats
    offsets: Floats

    @classmethod
    def blank(cls, positions: int, tiles: int) -> "Chosen":
        slots = tiles * SLOTS
        return cls(
            np.zeros(positions + 1, int), np.zeros(slots, np.int32), *np.zeros((2, slots), "f4")
        )


@inlined
def _noise_word(slots: Ints, counter: int) -> Any:
    """`NoiseTable.draw(mix(counter))`, for one counter."""
    bits = mix_one(counter)
    slot = ((bits >> np.uint64(32)) * np.uint64(len(slots))) >> np.uint64(32)
    own = np.uint64(np.uint32(bits) < slots[slot, 0])
    alias = np.uint64(slots[slot, 1])
    # Arithmetic, since the CPU cannot predict this branch.
    return np.int64(alias + own * (slot - alias))


@cached_njit
def choose_by_noise(
    chosen: Chosen,
    targets: Ints,
    tile: int,
    negative: int,
    slots: Ints,
    logit_offsets: Floats,
    counter: int,
) -> None:
    """The target, then `negative` noise words. NCE is the case that has logit offsets."""
    first_tile, rows, signs, offsets = chosen
    tiles, nce = -(-(negative + 1) // tile), len(logit_offsets) > 0
    stride, drawing = tiles * SLOTS, min(NOISE_PERIOD, len(targets))
    for draw in range(1, negative + 1):
        first_slot = draw // tile * SLOTS + draw % tile
        for position in range(drawing):
            word = _noise_word(slots, counter + position * negative + draw - 1)
            rows[np.uint64(first_slot + position * stride)] = word
            signs[np.uint64(first_slot + position * stride)] = -1
    period = np.uint64(NOISE_PERIOD * stride)
    for slot in range(period, np.uint64(len(targets) * stride)):
        rows[slot], signs[slot] = rows[slot - period], signs[slot - period]
    for position in range(len(targets)):
        first_tile[position + 1] = (position + 1) * tiles
        first, target = np.uint64(position * stride), targets[position]
        for each in range(0 if nce else tiles):
            for slot in range(SLOTS):
                place = first + np.uint64(each * SLOTS + slot)
                signs[place] *= np.float32(rows[place] != target)
        rows[first], signs[first] = target, 1
    for slot in range(len(targets) * stride if nce else 0):
        offsets[slot] = logit_offsets[rows[slot]]


@cached_njit
def choose_by_tree(
    chosen: Chosen, targets: Ints, tile: int, nodes: Ints, bits: Ints, starts: Ints
) -> None:
    """The inner nodes above the target. A 0 bit is the true label."""
    first_tile, rows, signs, _ = chosen
    for target in targets:
        # Two cache lines hold most paths.
        prefetch_row(32, address(nodes, starts[target]))
        prefetch_row(1, address(bits, starts[target]))
    tiles = 0
    for position, target in enumerate(targets):
        end = starts[target + 1]
        for start in range(starts[target], end, tile):
            for place in range(tile):
                step, slot = (
                    np.uint64(min(start + place, end - 1)),
                    np.uint64(tiles * SLOTS + place),
                )
                rows[slot] = nodes[step]
                signs[slot] = (start + place < end) * (1 - 2 * np.int32(bits[step]))
            tiles += 1
        first_tile[position + 1] = tiles
