"""Places and colours for the map: exact t-SNE and spherical k-means, both repeatable."""

import numpy as np

from w2v_spark.core.arrays import Floats, Ints

_PERPLEXITY = 20
# Few enough to stay in the cache, and for BLAS to start no threads.
_BLOCK_PAIRS = 50_000
_STEPS, _EXAGGERATED_STEPS = 350, 80


def project(unit: Floats) -> Floats:
    """Two coordinates within [-1, 1] for each unit vector, such that neighbours stay close."""
    size = len(unit)
    centred = unit - unit.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    places = np.random.default_rng(0).normal(0, 1e-3, (size, 2)).astype(np.float32)
    places[:, : len(axes)] += centred @ axes.T
    if size > 3:
        places = _descend(_affinities(unit), places * np.float32(1e-2))
    places -= places.mean(axis=0)
    scaled: Floats = places / max(float(np.abs(places).max()), 1e-12)
    return scaled


def clusters(unit: Floats, count: int) -> Ints:
    centres = unit[np.random.default_rng(0).permutation(len(unit))[:count]]
    for _ in range(20):
        nearest: Ints = (unit @ centres.T).argmax(axis=1)
        centres = np.eye(len(centres), dtype=np.float32)[nearest].T @ unit
        centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-12)
    return nearest


def _affinities(unit: Floats) -> Floats:
    """Gaussian weights on each point's nearest, with a width found by bisection."""
    size = len(unit)
    perplexity = min(_PERPLEXITY, (size - 1) / 3)
    distances = 1 - unit @ unit.T
    np.fill_diagonal(distances, np.inf)
    reach = min(size - 1, 3 * _PERPLEXITY)
    nearest = np.argpartition(distances, reach - 1, axis=1)[:, :reach]
    gaps = np.take_along_axis(distances, nearest, axis=1).astype(np.float64)
    gaps -= gaps.min(axis=1, keepdims=True)
    sharpness = np.zeros((size, 1))
    for step in 10 * 0.5 ** np.arange(16):
        weights = np.exp(-gaps * np.exp(sharpness))
        weights /= weights.sum(axis=1, keepdims=True)
        entropy = -(weights * np.log(weights + 1e-30)).sum(axis=1, keepdims=True)
        sharpness += np.where(entropy > np.log(perplexity), step, -step)
    affinities = np.zeros((size, size), np.float32)
    np.put_along_axis(affinities, nearest, weights, axis=1)
    symmetric: Floats = (affinities + affinities.T) / np.float32(2 * size)
    return symmetric


def _descend(affinities: Floats, places: Floats) -> Floats:
    size = len(places)
    rows, columns = np.nonzero(affinities)
    pulls = affinities[rows, columns]
    velocity, gains = np.zeros_like(places), np.ones_like(places)
    for step in range(_STEPS):
        early = step < _EXAGGERATED_STEPS
        if step == _EXAGGERATED_STEPS:
            # Exaggeration can pull weakly grouped points into one spot, which they never leave.
            places += np.random.default_rng(1).normal(0, 1e-2, places.shape)
        x, y = (axis[rows] - axis[columns] for axis in places.T)
        strengths = pulls / (1 + x * x + y * y)
        attraction = np.stack([np.bincount(rows, strengths * gap, size) for gap in (x, y)], axis=1)
        gradient = ((6 if early else 1) * attraction - _repulsion(places)).astype(np.float32)
        gains = np.where(gradient * velocity < 0, gains + 0.2, np.maximum(gains * 0.8, 0.01))
        velocity = (0.5 if early else 0.8) * velocity - size / 6 * gains * gradient
        places = places + velocity
    return places


def _repulsion(places: Floats) -> Floats:
    ones, squares = np.ones((len(places), 1), np.float32), (places**2).sum(axis=1, keepdims=True)
    # The product of these is 1 + squared distance, for every pair.
    left, right = np.hstack([-2 * places, squares + 1, ones]), np.hstack([places, ones, squares])
    right, extended = right.T.copy(), np.hstack([places, ones])
    moments, total = np.empty_like(extended), 0.0
    step = max(1, _BLOCK_PAIRS // len(places))
    for start in range(0, len(places), step):
        closeness = 1 / (left[start : start + step] @ right)
        np.fill_diagonal(closeness[:, start:], 0)
        total += float(closeness.sum())
        moments[start : start + step] = np.square(closeness, out=closeness) @ extended
    return (places * moments[:, 2:] - moments[:, :2]) / total
