"""Each item's best votes, on Spark: by comparing all pairs, or by a search if they are too many."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from pyspark.sql import SparkSession

from w2v_spark.core.arrays import Floats, run_starts
from w2v_spark.core.merge.rules import one_blas_thread
from w2v_spark.model import Model
from w2v_spark.model.inverted import Finds
from w2v_spark.model.recommend.pairs import Pairs
from w2v_spark.model.recommend.partners import VOTED_SHARE, VOTING, exact_votes, widths_of
from w2v_spark.model.recommend.vote_space import Poll, VoteRows, VoteSpace
from w2v_spark.model.recommend.votes import Votes
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.parcels import Parcels
from w2v_spark.spark.share import share
from w2v_spark.stages.sharded.search import Search

MOST_EXACT_ITEMS = 25_000
_POLLED = 1024
# Trained vectors need fewer. Those that need more are mostly noise, and so are their votes.
_MOST_PROBES = 12


def best_votes(spark: SparkSession, model: Model) -> Pairs:
    with ExitStack() as cleanup:
        find = _of_all_pairs if len(model) <= MOST_EXACT_ITEMS else _searched
        return find(spark, model, cleanup)


def _of_all_pairs(spark: SparkSession, model: Model, cleanup: ExitStack) -> Pairs:
    shared = share(spark, (Votes.scored_by(model, VOTING), widths_of(model.counts, VOTED_SHARE)))
    cleanup.callback(shared.release)
    tasks = task_slots(spark)

    def vote(task: int) -> Iterator[Pairs]:
        with one_blas_thread():
            yield from exact_votes(*shared.value, task, tasks)

    return Pairs.joined(Parcels.numbers(spark, tasks).flat_map(vote).collect()).sorted()


def _searched(spark: SparkSession, model: Model, cleanup: ExitStack) -> Pairs:
    matrix, space = VoteRows.of(model, VOTING), VoteSpace(VOTING)
    search = Search.of(
        spark,
        matrix,
        space,
        widths_of(model.counts, VOTED_SHARE),
        None,
        "approximate",
        _MOST_PROBES,
    )
    cleanup.callback(search.release)
    poll = share(spark, Poll.of(matrix, _POLLED))
    cleanup.callback(poll.release)

    def log_totals(stretch: tuple[int, Floats]) -> Floats:
        start, rows = stretch
        with one_blas_thread():
            queries = space.queries(space.askers(rows))
            return poll.value.log_totals(np.arange(start, start + len(rows)), queries)

    def as_votes(finds: Finds) -> Pairs:
        # The sample behind `totals` may have missed the few items that take most of a vote.
        starts = run_starts(finds.askers)
        own = finds.askers[starts]
        totals[own] = np.maximum(totals[own], np.logaddexp.reduceat(finds.scores, starts))
        votes = np.exp(finds.scores - totals[finds.askers])
        return Pairs.summed(finds.askers, finds.ids, votes[:, None])

    totals = np.concatenate(search.stretches.collect(log_totals))
    return Pairs.joined([as_votes(finds) for finds in search.found().stream()])
