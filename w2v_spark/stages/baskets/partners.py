"""Building a model's table of partners on Spark: count the pairs, then work out each item's row."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from w2v_spark.core.merge.rules import one_blas_thread
from w2v_spark.core.plan.footprint import DRIVER_BASE, WORKER_BASE, Footprint
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.model.recommend import counts as counting
from w2v_spark.model.recommend import partners
from w2v_spark.model.recommend.pairs import Pairs
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.descriptions import describe
from w2v_spark.spark.mail import Mail
from w2v_spark.spark.memory import Memory
from w2v_spark.spark.parcels import Parcels
from w2v_spark.spark.scatter import Scattered
from w2v_spark.spark.share import share
from w2v_spark.stages.baskets.cooccurrence import MOST_TASKS, encoded
from w2v_spark.stages.baskets.votes import best_votes
from w2v_spark.stages.sharded.search import task_bytes

# About the most distinct pairs that a task holds.
TASK_PAIRS = 3_000_000
# The peak memory for each row of the table, with the counts behind it.
_DRIVER_BYTES_A_ROW, _WORKER_BYTES_A_ROW = 110, 50
_TRIAL_BYTES_A_PAIR = 40


def check_room(items: int, dim: int, trial_pairs: int, memory: Memory) -> None:
    """Refuse before training a catalogue whose table could not be built after it."""
    rows = partners.most_rows(items)
    counts = _WORKER_BYTES_A_ROW * rows
    shard = task_bytes(8 * dim * items)
    trial = _TRIAL_BYTES_A_PAIR * min(trial_pairs, items**2)
    need = Footprint(
        DRIVER_BASE + max(shard + _DRIVER_BYTES_A_ROW * rows, trial),
        WORKER_BASE + max(counts, shard),
        driver_heap=counts,
        executor_heap=counts,
    )
    if refusal := memory.refusal(need, "Lower --max-vocab, or raise --min-count."):
        raise UserError(f"The partners of {items:,} items need {refusal}")


def with_partners(
    model: Model, training: DataFrame, pairs: int, is_ordered: bool, base: Model | None
) -> Model:
    """`training` has `events` and their `weights`, and about so many `pairs`.

    An update adds to the counts of its base.
    """
    spark = training.sparkSession
    describe(spark, "find each item's votes")
    voted = best_votes(spark, model)

    describe(spark, "count the items' pairs")
    if base:
        # The base's coefficients need the base's columns.
        earlier = base.tables[counting.TABLE]
        is_ordered, pairs = counting.COLUMNS[1] in earlier.column_names, pairs + 2 * len(earlier)
    tasks = _tasks_for(spark, min(pairs, len(model) ** 2))
    counts = _count(model, training, tasks, is_ordered, base)

    describe(spark, "find each item's partners")
    table = partners.table_of(
        _closest(spark, model, counts), voted, partners.widths_of(model.counts)
    )
    tables = counting.to_tables(counts) | {partners.TABLE: table}
    return model.with_changes(tables=model.tables | tables)


def _tasks_for(spark: SparkSession, pairs: int) -> int:
    return min(MOST_TASKS, max(task_slots(spark), pairs // TASK_PAIRS + 1))


def _closest(spark: SparkSession, model: Model, counts: Pairs) -> Pairs:
    shared, tasks = (
        share(spark, partners.Counted.of(model, counts)),
        _tasks_for(spark, 4 * len(counts)),
    )

    def solve(task: int) -> Pairs:
        with one_blas_thread():
            return shared.value.share(task, tasks)

    try:
        return Pairs.joined(list(Parcels.numbers(spark, tasks).map(solve).stream())).sorted()
    finally:
        shared.release()


def _count(
    model: Model, training: DataFrame, tasks: int, is_ordered: bool, base: Model | None
) -> Pairs:
    """Task `t` adds up the rows of the items `t`, `t + tasks` and so on, and prunes them."""
    spark, widths = training.sparkSession, partners.widths_of(model.counts, partners.COUNTED_SHARE)
    with ExitStack() as cleanup:
        words, known = share(spark, model.word_array), share(spark, (model.counts, widths))
        cleanup.callback(words.release)
        cleanup.callback(known.release)

        def count(batches: Iterator[pa.RecordBatch]) -> Iterator[Pairs]:
            blocks = encoded(batches, words.value)
            return _totals(
                chain.from_iterable(counting.count_pairs(*own, is_ordered) for own in blocks)
            )

        def deal(counts: Pairs) -> Iterator[tuple[int, int, Pairs]]:
            rows = counting.both_ways(counts)
            owners = (rows.items % tasks).astype(np.uint16)
            order = np.argsort(owners, kind="stable")
            shares = np.split(order, np.searchsorted(owners[order], np.arange(1, tasks)))
            return ((task, 0, rows[own]) for task, own in enumerate(shares) if len(own))

        def add_up(arrivals: Iterator[Pairs]) -> Iterator[Pairs]:
            if (first := next(arrivals, None)) is not None:
                rows = Pairs.total(chain([first], arrivals))
                yield counting.one_way(counting.strongest(rows, *known.value))

        lines, earlier = Parcels.of(training.select(sql.col("events"), "weights")), []
        if base:
            stored = Scattered.of(spark, counting.stored_counts(base, model.word_array))
            cleanup.callback(stored.release)
            earlier.append(stored.mail(deal, tasks))
        totals = Mail.of(lines.then(count).flat_map(deal), tasks).deliver(*earlier).then(add_up)
        return counting.merged(list(totals.stream()))


def _totals(parts: Iterator[Pairs]) -> Iterator[Pairs]:
    """The parts added up, but in several totals where one would be too large."""
    held: list[Pairs] = []
    for part in parts:
        held.append(part)
        if 2 * sum(map(len, held)) > TASK_PAIRS:
            yield Pairs.total(held)
            held = []
    if held:
        yield Pairs.total(held)
