"""Merging the replicas' work into one model, in place. docs/training.md derives the rule."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.deltas import Delta
from w2v_spark.core.merge.parameters import Parameters

# The mean slope of the sigmoid over the terms of a run.
SLOPE = 0.12
# How far a row may go beyond the replicas' mean. It holds small, dense data together.
MAX_EXTRAPOLATION = 2.0

# The sums of the weights, of the rows and of their outer squares.
Moments = tuple[float, Any, Any]


def merge_by_mean(parameters: Parameters, totals: Sequence[Delta], replicas: int) -> None:
    with np.errstate(all="ignore"):
        for total in totals:
            parameters.matrix[total.rows] += total.change / np.float32(replicas)


def merge_by_curvature(
    parameters: Parameters, totals: Sequence[Delta], replicas: int, input_spread: float = 1.0
) -> None:
    """Average the moves in directions where replicas converged, and add them where they began.

    A row's curvature is about its activity times the second moment of the other matrix.
    In CBOW, outputs meet a mean of inputs, which keeps `input_spread` of their variance.
    """
    matrix, totals = parameters.matrix, [total for total in totals if len(total.rows)]
    inputs = [total for total in totals if total.rows[0] < parameters.words]
    outputs = [total for total in totals if total.rows[0] >= parameters.words]
    if not totals:
        return
    with _in_parallel() as each:
        input_moment = _moment(each(partial(_move_to_mean, matrix), inputs), input_spread)
        output_moment = _moment(each(partial(_move_to_mean, matrix), outputs), 1.0)
        for side, other_moment in ((inputs, output_moment), (outputs, input_moment)):
            # Otherwise the run has diverged, which the check after the merge reports.
            if np.isfinite(other_moment).all():
                values, vectors = np.linalg.eigh(other_moment)
                curvatures, directions = values.clip(0).astype("f4"), vectors.astype("f4")
                list(each(partial(_extrapolate, matrix, curvatures, directions, replicas), side))


def _move_to_mean(matrix: Floats, total: Delta) -> Moments:
    """Apply the replicas' mean move. Returns the moved rows' moments, weighed by activity."""
    moved = total.change / total.replicas[:, None].astype(np.float32)
    moved += matrix.take(total.rows, axis=0)
    matrix[total.rows] = moved
    roots = np.sqrt(total.activity).astype(np.float32)
    moved *= roots[:, None]
    return total.activity.sum(), roots @ moved, moved.T @ moved


def _moment(sums: Iterator[Moments], spread: float) -> Floats:
    weight, first, second = 0.0, np.zeros(1), np.zeros(1)
    for activity, rows, squares in sums:
        weight, first, second = weight + activity, first + rows, second + squares
    return spread * second / weight + (1 - spread) * np.outer(first, first) / weight**2


def _extrapolate(
    matrix: Floats, curvatures: Floats, directions: Floats, replicas: int, total: Delta
) -> None:
    """Go on from the mean towards the sum, as far as each direction has yet to converge."""
    settled = np.outer((2 * SLOPE * total.activity).astype(np.float32), curvatures)
    share = (1 + settled / np.float32(replicas)) / (1 + settled)
    share -= 1 / total.replicas[:, None].astype(np.float32)
    extra = (total.change @ directions) * share
    norms = np.sqrt(np.einsum("ij,ij->i", extra, extra))
    extra *= (MAX_EXTRAPOLATION / norms.clip(MAX_EXTRAPOLATION))[:, None]
    matrix[total.rows] = matrix.take(total.rows, axis=0) + extra @ directions.T


@contextmanager
def _in_parallel() -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` over threads. BLAS gets one each, so the core count cannot change a rounding."""
    from threadpoolctl import threadpool_limits  # The driver's alone: executors may lack it.

    quiet = partial(np.seterr, all="ignore")
    with (
        threadpool_limits(1, "blas"),
        np.errstate(all="ignore"),
        ThreadPoolExecutor(os.cpu_count(), initializer=quiet) as threads,
    ):
        yield threads.map
