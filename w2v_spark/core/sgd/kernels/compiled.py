"""The Numba kernel. All context words of a position share its target and one draw of noise."""

import functools
import inspect
import zlib
from typing import Any, NamedTuple

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.jit import cached_njit
from w2v_spark.core.sgd.kernels import Loss, simd, step
from w2v_spark.core.sgd.kernels import outputs as choosing
from w2v_spark.core.sgd.kernels.contexts import Contexts
from w2v_spark.core.sgd.kernels.outputs import (
    Chosen,
    choose_by_noise,
    choose_by_tree,
)
from w2v_spark.core.sgd.kernels.step import SLOTS, address
from w2v_spark.core.sgd.objectives import OBJECTIVES
from w2v_spark.core.sgd.replica import Replica, padded
from w2v_spark.core.sgd.tables import Tables
from w2v_spark.core.sgd.windows import Windows

# Outputs are chosen for this many positions at a time, in a tight loop of their own.
RUN = 128
# The loss is measured in one of so many runs.
MEASURED_RUNS = 8
# Rows are prefetched this many tiles or positions before their turn.
AHEAD = 4
# Two vectors a slot stay in registers, of which AVX-512 has 32 and older CPUs 16.
LARGEST_TILE = SLOTS if step.LANES == 16 else 6


class Scratch(NamedTuple):
    """The loop's working memory. Rows are listed by their addresses."""

    context_rows: Ints
    output_rows: Ints
    spare_rows: Ints
    steps: Floats


def train(
    replica: Replica, tables: Tables, windows: Windows, rates: tuple[float, float], seed: int
) -> Loss:
    config, codes, ids = tables.config, tables.codes, windows.sentences.ids
    negative = config.negative * OBJECTIVES[config.objective].USES_NOISE
    tiles = -(-(negative + 1 if negative else codes.longest) // LARGEST_TILE)
    tile = -(-(negative + 1) // tiles) if negative else LARGEST_TILE
    chosen, widest = Chosen.blank(RUN, RUN * tiles + AHEAD), 2 * config.window
    spares = Replica.blank(widest + 1, replica.dim).rows
    spare_rows = spares.ctypes.data + np.arange(widest + 1) * spares.strides[0]
    steps = np.zeros((widest + 1) * SLOTS, np.float32)
    scratch = Scratch(spare_rows.copy(), np.zeros(len(chosen.rows), np.int64), spare_rows, steps)
    contexts = Contexts.of(windows, config)
    # A window is copied at its full width, and rows are prefetched from beyond it.
    token_rows = np.full(len(ids) + config.window + AHEAD + 1, replica.rows.ctypes.data)
    token_rows[: len(ids)] += np.multiply(ids, replica.rows.strides[0], dtype=np.int64)

    loop = _compile(
        replica.dim, config.window, tile, config.architecture == "cbow", tiles > 1, not negative
    )
    total, predictions = loop(
        (replica.rows[tables.words :].ctypes.data, replica.activity[tables.words :]),
        (ids, token_rows, *contexts),
        (negative, tables.noise.slots, tables.logit_offsets, seed),
        (codes.nodes, codes.bits, codes.offsets),
        (float(rates[0]), float(rates[1])),
        chosen,
        scratch,
    )
    contexts.add_activity(replica.activity, ids, config.window)
    return Loss(total, predictions)


@functools.cache
def _compile(
    dim: int, window: int, tile: int, cbow: bool, several_tiles: bool, by_tree: bool
) -> Any:
    """The loop for one shape of model. To Numba, the arguments here are constants."""
    # Across several tiles, skip-gram reads copies, so that all see the inputs as they were.
    reads_copies = several_tiles and not cbow
    row_bytes, side_bytes, at_once, half_tile = (
        4 * padded(dim),
        8 * window,
        1 if cbow else 2,
        tile // 2,
    )

    def loop(
        outputs_of_model: tuple[int, Floats],
        text: tuple[Ints, Ints, Ints, Ints, Floats, Floats],
        noise: tuple[int, Ints, Floats, int],
        codes: tuple[Ints, Ints, Ints],
        rates: tuple[float, float],
        chosen: Chosen,
        scratch: Scratch,
    ) -> tuple[float, float]:
        first_output, activity = outputs_of_model
        ids, token_rows, before, after, discounts, efforts = text
        negative, noise_slots, logit_offsets, seed = noise
        first_tile, outputs, signs, offsets = chosen
        context_rows, output_rows, spare_rows, steps = scratch
        context, room = address(context_rows, 0), address(steps, 0)
        # CBOW has one input, the context's mean in spare row 0; its step gathers in spare row 1.
        inputs = address(spare_rows, 0) if cbow or reads_copies else context
        sinks = address(spare_rows, 1) if cbow else context

        loss = predictions = 0.0
        for run in range(0, len(ids), RUN):
            targets = ids[run : run + RUN]
            if by_tree:
                choose_by_tree(chosen, targets, np.int64(tile), *codes)
            else:
                counter = seed + run * negative
                choose_by_noise(
                    chosen, targets, np.int64(tile), negative, noise_slots, logit_offsets, counter
                )
            for slot in range(np.uint64(first_tile[len(targets)] * SLOTS)):
                output_rows[slot] = first_output + np.int64(outputs[slot]) * row_bytes
            rate = np.float32(rates[0] + (rates[1] - rates[0]) * run / len(ids))
            is_measured = run % (MEASURED_RUNS * RUN) == 0 or not predictions

            for place in range(np.uint64(len(targets))):
                position = np.uint64(run) + place
                left, here = np.int64(before[position]), address(token_rows, position)
                size = left + np.int64(after[position])
                step.prefetch_row(dim, token_rows[position + np.uint64(window + AHEAD)])
                if size == 0:
                    continue
                step.copy_bytes(side_bytes, context, here - 8 * left)
                step.copy_bytes(side_bytes, context + 8 * left, here + 8)
                if cbow:
                    step.mean_of_rows(dim, spare_rows[0], context, size)
                    step.clear_row(dim, spare_rows[1])
                elif reads_copies:
                    for row in range(np.uint64(size)):
                        step.copy_row(dim, spare_rows[row], context_rows[row])

                count, weight = (1, np.float32(1)) if cbow else (size, discounts[position])
                given, pace = (inputs, sinks, count), (room, rate * weight, is_measured)
                terms, effort = np.float32(0), rate * weight * np.float32(count)
                for each in range(first_tile[place], first_tile[place + np.uint64(1)]):
                    first = each * SLOTS
                    listed, upcoming = (
                        address(output_rows, first),
                        address(output_rows, first + AHEAD * SLOTS),
                    )
                    own = listed, upcoming, address(signs, first), address(offsets, first)
                    # A path's last tile is often short.
                    if by_tree and signs[np.uint64(first + half_tile)] == 0:
                        found = step.descend(dim, half_tile, at_once, given, own, pace)
                    else:
                        found = step.descend(dim, tile, at_once, given, own, pace)
                    if is_measured:
                        loss += weight * found
                    for slot in range(tile):
                        term = abs(signs[np.uint64(first + slot)])
                        activity[np.uint64(outputs[np.uint64(first + slot)])] += term * effort
                        terms += term
                efforts[position] = terms * rate * discounts[position]
                for row in range(np.uint64(size if cbow else 0)):
                    step.add_row(dim, context_rows[row], spare_rows[1], discounts[position])
                if is_measured:
                    predictions += float(count * weight)
        return loss, predictions

    # Numba's cache goes by name, and sees changes to this file alone. A name for each shape also
    # keeps two jobs that compile at once from mixing up their entries.
    parts = zlib.crc32("".join(map(inspect.getsource, (simd, step, choosing))).encode())
    loop.__qualname__ = f"loop_{dim}_{window}_{tile}_{cbow:d}{reads_copies:d}{by_tree:d}_{parts:x}"
    return cached_njit(loop)
