"""The best items of each row of scores, and how good such lists are."""

import numpy as np

from w2v_spark.core.arrays import Floats, Ints, offsets_of

_LAST_ID = (1 << 32) - 1
# How far `recommend` favours best sellers, if no value was given or fitted.
POPULARITY = 0.65


def pack(scores: Floats, ids: Ints) -> Ints:
    """Integers that sort by score, then by the lower id. A negative score means "left out"."""
    keys = scores.astype(np.float32, copy=False).view(np.int32).astype(np.int64)
    keys <<= 32
    keys |= _LAST_ID - ids.astype(np.int64)
    return keys


def best_keys(keys: Ints, k: int) -> Ints:
    """The `k` largest of each row, the largest first."""
    if keys.shape[1] > k:
        keys = np.partition(keys, -k, axis=1)[:, -k:]
    return np.sort(keys, axis=1)[:, ::-1].copy()


def unpack(keys: Ints) -> tuple[Ints, Floats]:
    """The ids, with -1 for those left out, and their scores."""
    ids = np.where(keys < 0, -1, _LAST_ID - (keys & _LAST_ID))
    return ids, (keys >> 32).astype(np.int32).view(np.float32)


def best_of_each(owners: Ints, ids: Ints, scores: Floats, widths: Ints | int) -> tuple[Ints, Ints]:
    """The entries with each owner's `widths` highest scores, in order, and their ranks from 0.

    The entries may come in any order. Scores are compared as float32, and ties go to the lower id.
    """
    if not len(owners):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    bits = (scores.astype(np.float32) + np.float32(0)).view(np.int32)
    keys = owners.astype(np.int64) << 32 | 0x7FFFFFFF - (bits ^ bits >> 31 & 0x7FFFFFFF).astype(int)
    sizes = np.bincount(owners)
    kept = np.minimum(sizes, widths if np.isscalar(widths) else np.asarray(widths)[: len(sizes)])
    # Sorting by one key is many times quicker than by two, so that drops most entries first.
    limits = np.sort(keys)[sizes.cumsum() - sizes + kept - 1]
    rows = np.flatnonzero(keys <= limits[owners])
    rows = rows[np.lexsort((ids[rows], keys[rows]))]
    ranks = np.arange(len(rows)) - offsets_of(np.bincount(own := owners[rows]))[own]
    return rows[ranks < kept[own]], ranks[ranks < kept[own]]


def hits(ranked: Ints, wanted: Ints) -> Floats:
    """1 for each list that holds its one wanted item, and 0 for the others."""
    return np.asarray((ranked == wanted[:, None]).any(axis=1), np.float64)


def standard_error(values: Floats) -> float:
    """The standard error of their mean."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)))


def quality(ranked: Ints, wanted: Ints, catalogue: int) -> dict[str, float]:
    """Hit rate, NDCG and catalogue coverage of lists that each have one wanted item."""
    _, places = np.nonzero(ranked == wanted[:, None])
    return {
        "hit_rate": len(places) / len(wanted),
        "ndcg": float((1 / np.log2(places + 2)).sum() / len(wanted)),
        "coverage": len(np.unique(ranked[ranked >= 0])) / catalogue,
    }
