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
from w2v_spark.core.sgd.kernels.outputs import (
    Chosen,
    choose_by_noise,
    choose_by_tree,
)
from w2v_spark.core.sgd.kernels.step import SLOTS, address
from w2v_spark.core.sgd.replica import Replica
from w2v_spark.core.sgd.tables import Tables
from w2v_spark.core.sgd.windows import Windows

# Outputs are chosen for this many positions at a time, in a tight loop of their own.
RUN = 128
# Rows are prefetched this many tiles or positions before their turn.
AHEAD = 4
# Two vectors a slot stay in registers, of which AVX-512 has 32 and older CPUs 16.
LARGEST_TILE = SLOTS if step.LANES == 16 else 6


class Scratch(NamedTuple):
    """The loop's working memory. Rows are listed by their addresses."""

    context: Ints
    context_rows: Ints
    output_rows: Ints
    spare_rows: Ints
    steps: Floats


def train(
    replica: Replica, tables: Tables, windows: Windows, rates: tuple[float, float], seed: int
) -> Loss:
    form, codes = tables.form, tables.codes
    negative = 0 if form.objective == "hierarchical" else form.negative
    tiles = -(-(negative + 1 if negative else codes.longest) // LARGEST_TILE)
    tile = -(-(negative + 1) // tiles) if negative else LARGEST_TILE
    chosen, widest = Chosen.blank(RUN, RUN * tiles + AHEAD), 2 * form.window
    spares = Replica.blank(widest, replica.dim).rows
    scratch = Scratch(
        np.zeros(widest, np.uint64),
        np.zeros(widest, np.int64),
        np.zeros(len(chosen.rows), np.int64),
        spares.ctypes.data + np.arange(widest) * spares.strides[0],
        np.zeros(widest * SLOTS, np.float32),
    )
    loop = _compile(replica.dim, tile, form.architecture == "cbow", tiles > 1)
    total, predictions = loop(
        (replica.rows, replica.activity, tables.words),
        (windows.sentences.ids, windows.sentences.offsets, windows.reach),
        (negative, tables.noise.slots, tables.logit_offsets, seed),
        (codes.nodes, codes.bits, codes.offsets),
        (float(rates[0]), float(rates[1]), np.arange(widest + 1.0).clip(1) ** -form.pair_discount),
        chosen,
        scratch,
    )
    return Loss(total, predictions)


@functools.cache
def _compile(dim: int, tile: int, cbow: bool, several_tiles: bool) -> Any:
    """The loop for one shape of model. To Numba, the arguments here are constants."""
    # Across several tiles, skip-gram reads copies, so that all see the inputs as they were.
    reads_copies = several_tiles and not cbow

    def loop(
        model: tuple[Floats, Floats, int],
        text: tuple[Ints, Ints, Ints],
        noise: tuple[int, Ints, Floats, int],
        codes: tuple[Ints, Ints, Ints],
        pace: tuple[float, float, Floats],
        chosen: Chosen,
        scratch: Scratch,
    ) -> tuple[float, float]:
        rows, activity, words = model
        ids, bounds, reach = text
        negative, noise_slots, logit_offsets, seed = noise
        first_rate, last_rate, discounts = pace
        first_tile, outputs, signs, offsets = chosen
        context, context_rows, output_rows, spare_rows, steps = scratch
        first_row, row_bytes = address(rows, 0), rows.strides[0]
        # CBOW has one input, the context's mean in spare row 0; its step gathers in spare row 1.
        inputs = address(spare_rows if cbow or reads_copies else context_rows, 0)
        sinks = address(spare_rows, 1) if cbow else address(context_rows, 0)
        logits = address(steps, 0)

        loss = predictions = 0.0
        sentence = 0
        for run in range(0, len(ids), RUN):
            targets = ids[run : run + RUN]
            if negative:
                counter = seed + run * negative
                choose_by_noise(
                    chosen, targets, np.int64(tile), negative, noise_slots, logit_offsets, counter
                )
            else:
                choose_by_tree(chosen, targets, np.int64(tile), *codes)
            for slot in range(first_tile[len(targets)] * SLOTS):
                output_rows[slot] = first_row + (words + outputs[slot]) * row_bytes
                step.prefetch_row(1, address(activity, words + outputs[slot]))
            rate = first_rate + (last_rate - first_rate) * run / len(ids)

            for position in range(run, run + len(targets)):
                while position >= bounds[sentence + 1]:
                    sentence += 1
                start = max(bounds[sentence], position - np.int64(reach[position]))
                size = min(bounds[sentence + 1] - 1, position + np.int64(reach[position])) - start
                entering = ids[min(position + len(context) // 2 + AHEAD, len(ids) - 1)]
                step.prefetch_row(dim, first_row + entering * row_bytes)
                step.prefetch_row(1, address(activity, entering))
                if size == 0:
                    continue
                for place in range(size):
                    word = ids[np.uint64(start + place + (start + place >= position))]
                    context[place], context_rows[place] = word, first_row + word * row_bytes
                if cbow:
                    step.mean_of_rows(dim, spare_rows[0], address(context_rows, 0), size)
                    step.clear_row(dim, spare_rows[1])
                elif reads_copies:
                    for place in range(size):
                        step.mean_of_rows(dim, spare_rows[place], address(context_rows, place), 1)

                count, weight = (1, 1.0) if cbow else (size, discounts[size])
                terms = 0.0
                for each in range(first_tile[position - run], first_tile[position - run + 1]):
                    first = each * SLOTS
                    listed, following = (
                        address(output_rows, first),
                        address(output_rows, first + AHEAD * SLOTS),
                    )
                    step.score(dim, tile, inputs, count, listed, logits)
                    loss += weight * step.logits_to_steps(
                        logits, count, address(signs, first), address(offsets, first), rate * weight
                    )
                    step.update(dim, tile, inputs, sinks, count, listed, logits, following)
                    for place in range(tile):
                        term = abs(signs[np.uint64(first + place)]) * rate
                        row = words + outputs[np.uint64(first + place)]
                        activity[np.uint64(row)] += term * weight * count
                        terms += term
                for place in range(size):
                    activity[context[place]] += terms * discounts[size]
                    if cbow:
                        step.add_row(dim, context_rows[place], spare_rows[1], discounts[size])
                predictions += count * weight
        return loss, predictions

    # Numba's cache goes by name, and sees changes to this file alone. A name for each shape also
    # keeps two jobs that compile at once from mixing up their entries.
    parts = zlib.crc32("".join(map(inspect.getsource, (simd, step, choosing))).encode())
    loop.__qualname__ = f"loop_{dim}_{tile}_{cbow:d}{reads_copies:d}_{parts:x}"
    return cached_njit(loop)
