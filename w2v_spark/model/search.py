"""Exact nearest rows, by matrix products of bounded size."""

import numpy as np

from w2v_spark.core.arrays import Floats, Ints

# The most scores held at once, and the most candidates among them.
_BLOCK_SCORES = 1 << 22
_BLOCK_CANDIDATES = 1 << 14
_GROUP = 32


def unit_rows(matrix: Floats) -> Floats:
    """Each row at length 1, in float32. A zero row stays zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", matrix, matrix, dtype=np.float64))[..., None]
    unit = np.zeros(matrix.shape, np.float32)
    np.divide(matrix, norms, out=unit, where=norms > 0, casting="same_kind")
    return unit


def top_k(
    queries: Floats, candidates: Floats, k: int, exclude: tuple[Ints, Ints] | None = None
) -> tuple[Ints, Floats]:
    """For each query, the `k` candidates with the largest dot product: their ids and scores.

    The best comes first, and ties go to the lower id. `exclude` pairs query numbers, in rising
    order, with candidates that they must not get. A row that runs out ends in -1 and -inf.
    """
    k = min(k, len(candidates))
    ids = np.full((len(queries), k), -1, np.int64)
    scores = np.full((len(queries), k), -np.inf, np.float32)
    if not ids.size:
        return ids, scores
    askers, banned = exclude or (np.empty(0, np.int64), np.empty(0, np.int64))
    height = min(len(candidates), max(_BLOCK_CANDIDATES, 4 * k))
    width = min(len(queries), max(1, _BLOCK_SCORES // height))
    scratch = np.empty((height + _GROUP) * width, np.float32)
    for first in range(0, len(queries), width):
        asking = slice(first, first + width)
        block = np.ascontiguousarray(queries[asking].T, np.float32)
        low, high = np.searchsorted(askers, [first, first + width])
        columns, rows = askers[low:high] - first, banned[low:high]
        for start in range(0, len(candidates), height):
            offered = candidates[start : start + height]
            padded = -(-len(offered) // _GROUP) * _GROUP
            products = scratch[: padded * block.shape[1]].reshape(padded, -1)
            np.matmul(offered, block, out=products[: len(offered)])
            products[len(offered) :] = -np.inf
            here = (rows >= start) & (rows < start + len(offered))
            products[rows[here] - start, columns[here]] = -np.inf
            _keep_best(products, start, ids[asking], scores[asking])
    return ids, scores


def _keep_best(products: Floats, start: int, ids: Ints, scores: Floats) -> None:
    """Merge a block of scores, a column for each query, into the best so far.

    One pass takes the maximum of each group of rows. Only the few groups whose maximum beats a
    query's k-th best are looked at again, so selecting costs far less than the product did.
    """
    queries, k = ids.shape
    groups = products.reshape(-1, _GROUP, queries)
    peaks = groups.max(axis=1)
    floor = np.nextafter(scores[:, -1], np.float32(np.inf))
    if start == 0 and len(peaks) >= k:
        floor = np.maximum(floor, np.partition(peaks, -k, axis=0)[-k])
    group, query = np.divmod(np.flatnonzero(peaks >= floor), queries)
    values = groups[group, :, query]
    hit, member = np.divmod(np.flatnonzero(values >= floor[query, None]), _GROUP)
    owners = np.concatenate([np.repeat(np.arange(queries), k), query[hit]])
    all_ids = np.concatenate([ids.ravel(), start + group[hit] * _GROUP + member])
    all_scores = np.concatenate([scores.ravel(), values[hit, member]])
    # The sort is stable, and each query's ids arrive in rising order among equal scores.
    order = np.lexsort((-all_scores, owners))
    firsts = np.searchsorted(owners[order], np.arange(queries))
    best = order[firsts[:, None] + np.arange(k)]
    ids[:], scores[:] = all_ids[best], all_scores[best]
