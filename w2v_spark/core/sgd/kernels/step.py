"""The compiled kernel's inner loops, in explicit vector instructions.

A position is two small matrix products: a few input rows against a tile of output rows.
Rows are passed as addresses, and every size but the number of inputs is a compile-time constant.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import for_range
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from w2v_spark.core.sgd.kernels.simd import (
    FLOAT,
    Accumulator,
    Vector,
    native_lanes,
    prefetch,
    totals,
)
from w2v_spark.core.sgd.replica import CACHE_LINE_FLOATS

# A tile's logits fill one vector of this many lanes.
SLOTS = 8
LANES = native_lanes()
_INDEX = ir.IntType(64)


def _fit(function: Callable[[Any], Any], low: float, high: float, degree: int) -> list[float]:
    series = Chebyshev.interpolate(function, degree, (low, high))
    return list(series.convert(kind=Polynomial).coef.astype(np.float32).tolist())


# Both are right to about 1e-5. With no table there is no index for a NaN to push out of bounds.
_TWO_TO_THE = _fit(np.exp2, -0.5, 0.5, 4)
_LOG1P_OVER_X = _fit(lambda x: np.log1p(x) / x, 0, 1, 5)


def _exp_of_minus(magnitude: Vector) -> Vector:
    power = magnitude.if_below(30, magnitude, 30) * -math.log2(math.e)
    # Adding 1.5 * 2**23 rounds to an integer, and leaves that in the low bits.
    shifted = power + 1.5 * 2**23
    fraction = power - (shifted - 1.5 * 2**23)
    return fraction.polynomial(_TWO_TO_THE).times_power_of_two(shifted)


def _error_and_loss(margin: Vector) -> tuple[Vector, Vector]:
    """1 - sigmoid(margin) and -log(sigmoid(margin))."""
    small = _exp_of_minus(abs(margin))
    error = margin.if_below(0, 1, small) / (small + 1)
    return error, small.times_plus(
        small.polynomial(_LOG1P_OVER_X), margin.if_below(0, abs(margin), 0)
    )


class _Memory:
    """Emits the pointer arithmetic and the loads for data that lies at addresses."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, address: Any, index: Any, floats: int = LANES) -> Any:
        """A pointer to run number `index` of `floats` floats."""
        pointer = self.builder.inttoptr(address, FLOAT.as_pointer())
        return self.builder.gep(pointer, [self.builder.mul(index, _INDEX(floats))])

    def load(self, address: Any, index: Any, floats: int = LANES) -> Vector:
        return Vector.load(self.builder, self.at(address, index, floats), floats)

    def listed(self, addresses: Any, index: Any) -> Any:
        pointer = self.builder.inttoptr(addresses, _INDEX.as_pointer())
        return self.builder.load(self.builder.gep(pointer, [index]))

    def chunks(self, dim: Any, floats: int = LANES) -> Any:
        """A loop over a row, a vector at a time."""
        return for_range(self.builder, _INDEX(-(-dim.literal_value // floats)))


@intrinsic(prefer_literal=True)
def score(typing: Any, dim: Any, tile: Any, inputs: Any, count: Any, outputs: Any, to: Any) -> Any:
    """Write SLOTS logits for each of `count` listed inputs, against `tile` listed outputs."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, _, inputs, count, outputs, to = arguments
        memory = _Memory(builder)
        output_rows = [memory.listed(outputs, _INDEX(slot)) for slot in range(tile.literal_value)]
        with for_range(builder, count) as each:
            row = memory.listed(inputs, each.index)
            dots = [Accumulator(builder, LANES) for _ in output_rows]
            with memory.chunks(dim) as chunk:
                hidden = memory.load(row, chunk.index)
                for dot, output in zip(dots, output_rows, strict=True):
                    dot.add_product(hidden, memory.load(output, chunk.index))
            totals([dot.sum for dot in dots]).store(memory.at(to, each.index, SLOTS))

    return types.void(dim, tile, *[types.int64] * 4), emit


@intrinsic
def logits_to_steps(
    typing: Any, logits: Any, count: Any, signs: Any, offsets: Any, rate: Any
) -> Any:
    """Replace the logits by their step sizes, and return the loss.

    A slot's sign is 1 for a true output, -1 for a false one and 0 for none.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        logits, count, signs, offsets, rate = arguments
        memory = _Memory(builder)
        sign, offset = (memory.load(address, _INDEX(0), SLOTS) for address in (signs, offsets))
        signed_rate = sign * Vector.splat(builder, rate, SLOTS)
        loss = Accumulator(builder, SLOTS)
        with for_range(builder, count) as each:
            error, term = _error_and_loss((memory.load(logits, each.index, SLOTS) - offset) * sign)
            loss.add_product(term, abs(sign))
            (error * signed_rate).store(memory.at(logits, each.index, SLOTS))
        return loss.sum.total()

    return types.float32(*[types.int64] * 4, types.float32), emit


@intrinsic(prefer_literal=True)
def update(
    typing: Any,
    dim: Any,
    tile: Any,
    inputs: Any,
    sinks: Any,
    count: Any,
    outputs: Any,
    steps: Any,
    upcoming: Any,
) -> Any:
    """Move the outputs along the inputs, and the inputs' `sinks` along the outputs.

    The outputs stay in registers over all inputs. The `upcoming` ones are prefetched meanwhile.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, _, inputs, sinks, count, outputs, steps, upcoming = arguments
        memory = _Memory(builder)
        slots = [_INDEX(slot) for slot in range(tile.literal_value)]
        output_rows = [memory.listed(outputs, slot) for slot in slots]
        with memory.chunks(dim) as chunk:
            for slot in slots:
                prefetch(builder, memory.at(memory.listed(upcoming, slot), chunk.index))
            held = [memory.load(output, chunk.index) for output in output_rows]
            moves = [Accumulator(builder, LANES) for _ in slots]
            with for_range(builder, count) as each:
                hidden = memory.load(memory.listed(inputs, each.index), chunk.index)
                sink = memory.at(memory.listed(sinks, each.index), chunk.index)
                moved = Vector.load(builder, sink, LANES)
                sizes = memory.at(steps, each.index, SLOTS)
                for slot, move, output in zip(slots, moves, held, strict=True):
                    step = Vector.splat(builder, builder.load(builder.gep(sizes, [slot])), LANES)
                    move.add_product(step, hidden)
                    moved = step.times_plus(output, moved)
                moved.store(sink)
            # Read again, since a word can be drawn twice.
            for move, output in zip(moves, output_rows, strict=True):
                (memory.load(output, chunk.index) + move.sum).store(memory.at(output, chunk.index))

    return types.void(dim, tile, *[types.int64] * 6), emit


@intrinsic
def address(typing: Any, array: Any, index: Any) -> Any:
    """Where item `index` of a contiguous array lies. Someone else must keep the array alive."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(builder.gep(data, [arguments[1]]), _INDEX)

    return types.int64(array, types.int64), emit


@intrinsic(prefer_literal=True)
def mean_of_rows(typing: Any, dim: Any, to: Any, rows: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, to, rows, count = arguments
        memory = _Memory(builder)
        share = Vector.splat(builder, builder.fdiv(FLOAT(1), builder.sitofp(count, FLOAT)), LANES)
        chunks = [_INDEX(chunk) for chunk in range(-(-dim.literal_value // LANES))]
        for first in range(0, len(chunks), SLOTS):
            sums = [(chunk, Accumulator(builder, LANES)) for chunk in chunks[first : first + SLOTS]]
            with for_range(builder, count) as each:
                row = memory.listed(rows, each.index)
                for chunk, total in sums:
                    total.add_product(memory.load(row, chunk), share)
            for chunk, total in sums:
                total.sum.store(memory.at(to, chunk))

    return types.void(dim, *[types.int64] * 3), emit


@intrinsic(prefer_literal=True)
def add_row(typing: Any, dim: Any, to: Any, row: Any, scale: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, to, row, scale = arguments
        memory, factor = _Memory(builder), Vector.splat(builder, scale, LANES)
        with memory.chunks(dim) as chunk:
            added = memory.load(row, chunk.index).times_plus(factor, memory.load(to, chunk.index))
            added.store(memory.at(to, chunk.index))

    return types.void(dim, types.int64, types.int64, types.float32), emit


@intrinsic(prefer_literal=True)
def clear_row(typing: Any, dim: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory = _Memory(builder)
        with memory.chunks(dim) as chunk:
            Vector.splat(builder, 0, LANES).store(memory.at(arguments[1], chunk.index))

    return types.void(dim, types.int64), emit


@intrinsic(prefer_literal=True)
def prefetch_row(typing: Any, dim: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory = _Memory(builder)
        with memory.chunks(dim, CACHE_LINE_FLOATS) as line:
            prefetch(builder, memory.at(arguments[1], line.index, CACHE_LINE_FLOATS))

    return types.void(dim, types.int64), emit
