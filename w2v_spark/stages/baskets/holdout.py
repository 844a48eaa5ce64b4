"""Ask a model and the baselines about held-out baskets and customers."""

import logging
import time
import zlib
from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from w2v_spark.core.arrays import Ints
from w2v_spark.core.ranking import hits, standard_error
from w2v_spark.core.sentences import Sentences
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.model.manifest import HitRateChange
from w2v_spark.model.recommend.baselines import rank_by_popularity
from w2v_spark.model.recommend.metrics import Held, Hidden, Rows, basket_scores, history_scores
from w2v_spark.model.recommend.trends import recent_sales
from w2v_spark.model.recommend.votes import Recommender
from w2v_spark.run.trials import is_ordered
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.parcels import Parcels
from w2v_spark.spark.share import share
from w2v_spark.stages.baskets.cooccurrence import rank_by_counting
from w2v_spark.stages.baskets.split import Split

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# A sample of this size bounds the cost, and the standard error of a hit rate is under 0.004.
MOST_QUERIES = 20_000
MOST_CUSTOMERS = 5000
# The driver and every worker hold the recommender's two matrices.
MOST_BYTES = 2 << 30
# The multiplications in one task's share of a job, between two reports of progress.
_TASK_PRODUCTS = 2e11
_MOST_TURNS = 20


def fits(items: int, dim: int) -> bool:
    return _bytes(items, dim) <= MOST_BYTES


def check_size(items: int, dim: int) -> None:
    if not fits(items, dim):
        raise UserError(
            f"Scoring {items:,} items at {dim} dimensions takes {_bytes(items, dim) / 2**30:.1f} "
            f"GiB in each process, and the limit is {MOST_BYTES / 2**30:g} GiB. Score a model with "
            "a lower --max-vocab or --dim, and train this one without a holdout."
        )


def score_holdout(
    model: Model, past: Split | None, future: Split, settings: "Settings"
) -> dict[str, Any]:
    """The manifest's `baskets` and `histories`, where they can be asked. Baselines count `past`."""
    scores = {"baskets": _score_baskets(model, past, future, settings)}
    if past and settings.customer_column and not settings.holdout:
        scores["histories"] = _score_histories(model, past, future, settings.holdout_k)
    return {name: rows for name, rows in scores.items() if rows}


def hit_rate_change(
    model: Model, previous: Model, split: Split, settings: "Settings"
) -> HitRateChange:
    """Both models' hit rates on the same questions. An item that a model lacks is its miss."""
    check_size(len(previous), previous.dim)
    held, ordered, spark = _sample(split), is_ordered(settings), split.held.sparkSession
    # A small holdout tells more if each basket hides several items in turn.
    turns = min(_MOST_TURNS, MOST_QUERIES // len(held))
    asked = np.array([len(basket.hiding_order(ordered)[:turns]) for basket in held])
    rates = []
    for each in (model, previous):
        hidden = Hidden.of(held, each.words, ordered, turns)
        lists = _rank(spark, Recommender.of(each), hidden.queries, settings.holdout_k)
        rates.append(np.bincount(hidden.baskets, hits(lists, hidden.wanted), len(held)) / asked)
    now, before = (float(rate.mean()) for rate in rates)
    error = standard_error(rates[0] - rates[1])
    log.info("Hit rate %.3f, and %.3f for the previous model (error %.3f)", now, before, error)
    return HitRateChange(now, before, error)


def _score_baskets(model: Model, past: Split | None, future: Split, settings: "Settings") -> Rows:
    held, k, ordered = _sample(future), settings.holdout_k, is_ordered(settings)
    hidden = Hidden.of(held, model.words, ordered)
    if not len(hidden.wanted):
        log.warning(
            "No held-out basket has two items of the model, so nothing was scored. "
            "Hold out more, or lower --min-count."
        )
        return []
    log.info("Asking the model about %s held-out baskets", f"{len(hidden.wanted):,}")
    lists = {"model": _rank(future.held.sparkSession, Recommender.of(model), hidden.queries, k)}
    log.info("Counting the baselines")
    if past:
        lists |= rank_by_counting(past.training, model.words, hidden.queries, k, ordered)
    else:
        keys = [held[number].key for number in hidden.baskets]
        lists |= _rank_by_other_half(future.held, keys, model.words, hidden.queries, k, ordered)
    return basket_scores(lists, hidden, len(held), len(model), k)


def _rank_by_other_half(
    held: DataFrame, keys: list[str], words: list[str], queries: Sentences, k: int, ordered: bool
) -> dict[str, Ints]:
    """With no training baskets, each half of the input is counted for the other's queries."""
    halves = np.array([zlib.crc32(key.encode()) % 2 for key in keys])
    lists: dict[str, Ints] = defaultdict(lambda: np.full((len(keys), k), -1))
    for half in np.unique(halves).tolist():
        rows = np.flatnonzero(halves == half)
        others = held.where(sql.crc32(held["key"].cast("binary")) % 2 != half)
        for name, ranked in rank_by_counting(others, words, queries.take(rows), k, ordered).items():
            lists[name][rows, : ranked.shape[1]] = ranked
    return lists


def _score_histories(model: Model, past: Split, future: Split, k: int) -> Rows:
    """Each customer's earlier orders ask for the items that they first bought later."""
    later = future.later.select("customer", sql.explode("items").alias("item"))
    later = later.groupBy("customer").agg(sql.collect_set("item"))
    orders = sql.sort_array(sql.collect_list(sql.struct("time", "key", "items")))["items"]
    both = past.earlier.groupBy("customer").agg(orders).join(later, "customer")
    ids = {word: row for row, word in enumerate(model.words)}
    queries, wanted, ages = [], [], []
    for _, history, bought in both.orderBy(sql.md5("customer")).limit(MOST_CUSTOMERS).collect():
        known = [[ids[item] for item in dict.fromkeys(order) if item in ids] for order in history]
        new = {ids[item] for item in bought if item in ids}.difference(*known)
        if new and any(known):
            queries.append([item for order in known for item in order])
            ages += [len(known) - number for number, order in enumerate(known) for _ in order]
            wanted.append(sorted(new))
    if not queries:
        log.warning("No earlier customer bought a new item later, so no history was scored.")
        return []
    asked, recommender = Sentences.from_lists(queries), Recommender.of(model, history=True)
    lists = {"model": _rank(later.sparkSession, recommender, asked, k, np.array(ages))}
    distinct = Sentences.from_lists([sorted(set(query)) for query in queries])
    lists |= rank_by_counting(past.training, model.words, distinct, k, is_ordered=False)
    if (sales := recent_sales(model)) is not None:
        lists["recent best sellers"] = rank_by_popularity(sales, distinct, k)
    return history_scores(lists, Sentences.from_lists(wanted), k)


def _sample(split: Split) -> list[Held]:
    held = split.held.select("key", "items", "earlier").orderBy(sql.md5("key"))
    return [Held(*row) for row in held.limit(MOST_QUERIES).collect()]


def _rank(
    spark: SparkSession,
    recommender: Recommender,
    queries: Sentences,
    k: int,
    ages: Ints | None = None,
) -> Ints:
    """The model's lists, from executors. Long work is cut into jobs, with progress between."""
    slots = task_slots(spark)
    products = len(queries.ids) * recommender.candidate_vectors.size
    jobs = int(products // (slots * _TASK_PRODUCTS)) + 1
    cuts = np.linspace(0, len(queries.ids), jobs * slots + 1)
    bounds = np.unique(np.searchsorted(queries.offsets, cuts)).tolist()
    lists = np.full((len(queries), min(k, len(recommender.counts))), -1)
    shared, started = share(spark, (recommender, queries, ages)), time.monotonic()

    def answer(span: tuple[int, int]) -> tuple[slice, Ints]:
        ranker, asked, all_ages = shared.value
        own = None if all_ages is None else all_ages[slice(*asked.offsets[list(span)])]
        return slice(*span), ranker.rank(asked.between(*span), k, ages=own)[0]

    spans = list(pairwise(bounds))
    try:
        for first in range(0, len(spans), slots):
            job = spans[first : first + slots]
            for rows, ranked in (
                Parcels.numbers(spark, len(job)).map(job.__getitem__).map(answer).collect()
            ):
                lists[rows] = ranked
            if jobs > 1:
                done, seconds = f"{job[-1][1]:,} of {len(queries):,}", time.monotonic() - started
                log.info("Answered %s queries in %.0f s", done, seconds)
    finally:
        shared.release()
    return lists


def _bytes(items: int, dim: int) -> int:
    return 2 * 4 * items * (2 * dim + 1)
