"""Hide an item of each held-out basket, and see who finds it: the model or a baseline."""

import hashlib
import logging
from typing import Any

import numpy as np
from pyspark import SparkContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.arrays import Ints
from w2v_spark.core.baselines import rank_by_popularity
from w2v_spark.core.ranking import quality
from w2v_spark.core.sentences import Sentences
from w2v_spark.model import Model
from w2v_spark.model.recommend import Recommender
from w2v_spark.stages.baskets.cooccurrence import rank_by_counting

log = logging.getLogger(__name__)

# A sample of this size bounds the cost, and the standard error of a hit rate is under 0.004.
MOST_QUERIES = 20_000


def score_holdout(
    model: Model, training: DataFrame, held: DataFrame, k: int, is_ordered: bool
) -> list[dict[str, Any]]:
    """A row of scores for the model, then for each baseline; none if nothing can be asked."""
    queries, hidden = _queries(model, held, is_ordered)
    if not len(hidden):
        log.warning(
            "No held-out basket has two items of the model, so nothing was scored. "
            "Hold out more, or lower --min-count."
        )
        return []
    counts, by_counting = rank_by_counting(training, model.words, queries, k)
    rankings = {
        "model": _rank_by_model(held.sparkSession.sparkContext, model, queries, k),
        "popularity": rank_by_popularity(counts, queries, k),
        "weighted co-occurrence": by_counting,
    }
    scores: list[dict[str, Any]] = [
        {"method": method, "k": k, **quality(ranked, hidden, len(model)), "queries": len(hidden)}
        for method, ranked in rankings.items()
    ]
    log.info("Finding the hidden item of %s held-out baskets, at %d:", f"{len(hidden):,}", k)
    log.info("  %-22s  hit rate   NDCG  coverage", "")
    for row in scores:
        log.info("  %(method)-22s  %(hit_rate)8.3f  %(ndcg).3f  %(coverage)8.3f", row)
    return scores


def _queries(model: Model, held: DataFrame, is_ordered: bool) -> tuple[Sentences, Ints]:
    """Baskets cut down to the catalogue, less the last item or, in a set, one chosen by hash."""
    ids = {word: row for row, word in enumerate(model.words)}
    sample = held.select("key", "items").orderBy(sql.md5("key"), "items").limit(MOST_QUERIES)
    queries, hidden = [], []
    for key, items in sample.collect():
        known = [item for item in dict.fromkeys(items) if item in ids]
        if len(known) > 1:
            last = known[-1] if is_ordered else min((_digest(key, item), item) for item in known)[1]
            queries.append([ids[item] for item in known if item != last])
            hidden.append(ids[last])
    return Sentences.from_lists(queries), np.array(hidden, np.int64)


def _digest(key: str, item: str) -> bytes:
    return hashlib.md5(f"{key}|{item}".encode(), usedforsecurity=False).digest()


def _rank_by_model(context: SparkContext, model: Model, queries: Sentences, k: int) -> Ints:
    parts = list(queries.batches(-(-len(queries.ids) // context.defaultParallelism)))
    shared = context.broadcast(Recommender.of(model))
    try:
        ranked = context.parallelize(parts, len(parts)).map(
            lambda part: shared.value.rank(part, k)[0]
        )
        return np.concatenate(ranked.collect())
    finally:
        shared.destroy()
