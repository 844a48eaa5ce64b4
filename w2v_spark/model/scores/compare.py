"""A model beside its predecessor: the neighbours kept, the drift, and the rotation onto it."""

from typing import Any

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.errors import UserError
from w2v_spark.model.model import Model
from w2v_spark.model.search import top_k, unit_rows

# Rare words are mostly noise, so only the most frequent of the shared words are compared.
COMPARED_WORDS, QUERIES, NEIGHBORS = 10_000, 1_000, 10
ROTATED_ROWS = 1 << 14


def compare(model: Model, previous: Model) -> dict[str, Any]:
    """`overlap` is the share of nearest neighbours kept; `drift` the mean of 1 - cosine."""
    rows, now, then = _shared(model, previous)
    overlap = 0.0
    if (k := min(NEIGHBORS, len(rows) - 1)) > 0:
        kept = _nearest(now, k)[:, :, None] == _nearest(then, k)[:, None, :]
        overlap = float(kept.any(axis=2).mean())
    figures: dict[str, Any] = {"compared_words": len(rows), "overlap": overlap, "drift": None}
    if len(rows) and model.dim == previous.dim:
        drift = 1 - np.einsum("ij,ij->i", now, then)
        figures["drift"] = float(drift.mean())
        figures["most_drifted"] = [model.words[row] for row in rows[np.argsort(-drift)[:10]]]
    return figures


def align(model: Model, previous: Model) -> None:
    """Rotate the model in place (orthogonal Procrustes). None of its own scores changes."""
    rows, now, then = _shared(model, previous)
    if not len(rows):
        raise UserError("--align has nothing to go by: no word is in the previous model too.")
    left, _, right = np.linalg.svd(now.T.astype(np.float64) @ then)
    rotation = (left @ right).astype(np.float32)
    for matrix in (model.vectors, model.tree.vectors if model.tree else model.output_vectors):
        if matrix is not None:
            for start in range(0, len(matrix), ROTATED_ROWS):
                matrix[start : start + ROTATED_ROWS] @= rotation


def _shared(model: Model, previous: Model) -> tuple[Ints, Floats, Floats]:
    earlier = {word: row for row, word in enumerate(previous.words)}
    pairs = [(row, earlier[word]) for row, word in enumerate(model.words) if word in earlier]
    rows, earlier_rows = np.array(pairs[:COMPARED_WORDS], np.int64).reshape(-1, 2).T
    return rows, unit_rows(model.vectors[rows]), unit_rows(previous.vectors[earlier_rows])


def _nearest(units: Floats, k: int) -> Ints:
    queries = units[:QUERIES]
    themselves = np.arange(len(queries))
    ids, _ = top_k(queries, units, k, exclude=(themselves, themselves))
    return ids
