"""The Numba kernel. All context words of a position share its target and one draw of noise."""

import functools
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.kernels import Loss, step
from w2v_spark.core.kernels.outputs import choose_by_noise, choose_by_tree
from w2v_spark.core.kernels.step import SLOTS
from w2v_spark.core.replica import Replica
from w2v_spark.core.task import Task
from w2v_spark.core.windows import Windows

# Outputs are chosen for this many positions at a time, in a tight loop of their own.
RUN = 128
# Two vectors a slot stay in registers, of which AVX-512 has 32 and older CPUs 16.
LARGEST_TILE = SLOTS if step.LANES == 16 else 6


def train(
    replica: Replica, task: Task, windows: Windows, rates: tuple[float, float], seed: int
) -> Loss:
    form, codes = task.form, task.codes
    negative = 0 if form.objective == "hierarchical" else form.negative
    most_outputs = negative + 1 if negative else int(np.diff(codes.offsets).max())
    loop = _compile(replica.dim, form.architecture == "cbow", negative)
    weights = np.arange(2 * form.window + 1, dtype=np.float32).clip(1) ** -form.pair_discount
    return Loss(
        *loop(
            (replica.rows, replica.activity, task.words),
            (windows.sentences.ids, windows.sentences.offsets, windows.reach),
            (task.noise.slots, task.logit_offsets, seed),
            (codes.nodes, codes.bits, codes.offsets),
            (float(rates[0]), float(rates[1]), weights),
            Replica.blank(max(2, 2 * form.window), replica.dim).rows,
            most_outputs,
        )
    )


@functools.cache
def _compile(dim: int, cbow: bool, negative: int) -> Any:
    """The loop for one shape of model. No negatives means hierarchical softmax."""
    tiles = -(-(negative + 1) // LARGEST_TILE)
    tile = -(-(negative + 1) // tiles) if negative else LARGEST_TILE
    # Across several tiles, skip-gram reads copies, so that all see the inputs as they were.
    copies_inputs = not cbow and (tiles > 1 or not negative)

    def loop(
        model: tuple[Floats, Floats, int],
        text: tuple[Ints, Ints, Ints],
        noise: tuple[Ints, Floats, int],
        codes: tuple[Ints, Ints, Ints],
        pace: tuple[float, float, Floats],
        spare_rows: Floats,
        most_outputs: int,
    ) -> tuple[float, float]:
        rows, activity, words = model
        ids, bounds, reach = text
        first_rate, last_rate, pair_weights = pace
        first_input, row_bytes = np.int64(rows.ctypes.data), rows.strides[0]
        first_output = first_input + words * row_bytes

        room = (RUN * -(-most_outputs // tile) + 1) * SLOTS
        first_tile, outputs = np.zeros(RUN + 1, np.int64), np.zeros(room, np.int64)
        signs, offsets = np.zeros(room, np.float32), np.zeros(room, np.float32)
        output_rows = np.zeros(room, np.int64)
        context = np.zeros(len(spare_rows), np.uint64)
        context_rows = np.zeros(len(spare_rows), np.int64)
        spares = np.int64(spare_rows.ctypes.data) + np.arange(len(spare_rows)) * row_bytes
        steps = np.zeros(len(spare_rows) * SLOTS, np.float32)
        # CBOW has one input, the context's mean in spare row 0; its gradient gathers in row 1.
        inputs = np.int64((spares if cbow or copies_inputs else context_rows).ctypes.data)
        sinks = inputs + 8 if cbow else np.int64(context_rows.ctypes.data)

        loss = predictions = 0.0
        sentence = 0
        for run in range(0, len(ids), RUN):
            targets = ids[run : run + RUN]
            chosen = (first_tile, outputs, signs, offsets)
            if negative:
                counter = noise[2] + run * negative
                choose_by_noise(targets, negative, tile, noise[0], counter, noise[1], chosen)
            else:
                choose_by_tree(targets, tile, codes, chosen)
            for slot in range(first_tile[len(targets)] * SLOTS):
                output_rows[slot] = first_output + outputs[slot] * row_bytes
            rate = first_rate + (last_rate - first_rate) * run / len(ids)

            for position in range(run, run + len(targets)):
                while position >= bounds[sentence + 1]:
                    sentence += 1
                start = max(bounds[sentence], position - np.int64(reach[position]))
                size = min(bounds[sentence + 1] - 1, position + np.int64(reach[position])) - start
                if size == 0:
                    continue
                entering = ids[min(position + len(spare_rows) // 2 + 1, len(ids) - 1)]
                step.prefetch_row(dim, first_input + entering * row_bytes)
                for place in range(size):
                    word = ids[np.uint64(start + place + (start + place >= position))]
                    context[place], context_rows[place] = word, first_input + word * row_bytes
                if cbow:
                    step.clear_row(dim, spares[0])
                    step.clear_row(dim, spares[1])
                    for place in range(size):
                        step.add_row(dim, spares[0], context_rows[place], 1 / size)
                elif copies_inputs:
                    for place in range(size):
                        step.clear_row(dim, spares[place])
                        step.add_row(dim, spares[place], context_rows[place], 1)

                count, weight = (1, 1.0) if cbow else (size, pair_weights[size])
                terms, share = 0.0, pair_weights[size] if cbow else 1.0
                for each in range(first_tile[position - run], first_tile[position - run + 1]):
                    listed = np.int64(output_rows.ctypes.data) + each * SLOTS * 8
                    step.score(dim, tile, inputs, count, listed, steps.ctypes.data)
                    loss += weight * step.logits_to_steps(
                        steps.ctypes.data,
                        count,
                        np.int64(signs.ctypes.data) + each * SLOTS * 4,
                        np.int64(offsets.ctypes.data) + each * SLOTS * 4,
                        rate * weight,
                    )
                    following = listed + SLOTS * 8
                    step.update(
                        dim, tile, inputs, sinks, count, listed, steps.ctypes.data, following
                    )
                    for place in range(tile):
                        slot = np.uint64(each * SLOTS + place)
                        term = abs(signs[slot]) * rate * weight
                        activity[np.uint64(words + outputs[slot])] += term * count
                        terms += term
                for place in range(size):
                    activity[context[place]] += terms * share
                    if cbow:
                        step.add_row(dim, context_rows[place], spares[1], share)
                predictions += count * weight
        # These are used by address alone, and Numba frees an array after its last use by name.
        _keep(context_rows, spares, steps, signs, offsets, output_rows, spare_rows, rows)
        return loss, predictions

    # A name of its own gives each shape a cache index of its own, so two jobs cannot mix them up.
    loop.__qualname__ = f"loop_{dim}_{int(cbow)}_{negative}"
    compiled = njit(nogil=True, error_model="numpy")(loop)
    with suppress(RuntimeError):  # There is no cache in a zip or on a read-only disk.
        compiled.enable_caching()
    return compiled


@njit
def _keep(*arrays: Any) -> None:
    pass
