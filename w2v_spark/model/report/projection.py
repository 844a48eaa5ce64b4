"""Places and colours for the map, by t-SNE and k-means. Both are repeatable."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from w2v_spark.core.arrays import Floats, Ints

_PERPLEXITY = 20
_STEPS = 500


def project(unit: Floats) -> Floats:
    """Two coordinates within [-1, 1] for each unit vector, such that neighbours stay close."""
    size = len(unit)
    # scikit-learn's own start by PCA fails on one dimension, and never separates equal vectors.
    centred = unit - unit.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    places = np.random.default_rng(0).normal(0, 1e-3, (size, 2)).astype(np.float32)
    places[:, : len(axes)] += centred @ axes.T
    if size > 3:
        tsne = TSNE(
            perplexity=min(_PERPLEXITY, (size - 1) / 3),
            init=places * 1e-3,
            max_iter=_STEPS,
            random_state=0,
        )
        # Threads add their sums in any order, and t-SNE magnifies the difference.
        with threadpool_limits(1):
            places = tsne.fit_transform(unit)
    places -= places.mean(axis=0)
    scaled: Floats = places / max(float(np.abs(places).max()), 1e-12)
    return scaled


def clusters(unit: Floats, count: int) -> Ints:
    """A group for each vector, of at most `count` groups."""
    kmeans = KMeans(min(count, len(np.unique(unit, axis=0))), random_state=0)
    with threadpool_limits(1):
        groups: Ints = kmeans.fit_predict(unit)
    return groups
