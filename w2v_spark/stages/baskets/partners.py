"""Building a model's table of partners on Spark: count the pairs, then work out each item's row."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, groupby

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.rules import one_blas_thread
from w2v_spark.core.plan.footprint import DRIVER_BASE, WORKER_BASE, Footprint
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.model.recommend import counts as counting
from w2v_spark.model.recommend import partners
from w2v_spark.model.recommend.pairs import Pairs
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.descriptions import describe
from w2v_spark.spark.memory import Memory
from w2v_spark.spark.parcels import Parcels
from w2v_spark.spark.share import share
from w2v_spark.stages.baskets.cooccurrence import MOST_TASKS, encoded

# About the most distinct pairs that a task holds.
TASK_PAIRS = 3_000_000
# The peak memory for each row of the table, with the counts behind it.
_DRIVER_BYTES_A_ROW, _WORKER_BYTES_A_ROW = 130, 50
_TRIAL_BYTES_A_PAIR = 40


def check_room(items: int, dim: int, trial_pairs: int, memory: Memory) -> None:
    """Refuse before training a catalogue whose table could not be built after it."""
    rows = min(items * min(items, partners.WIDTH), partners.MOST_ROWS)
    votes = 16 * dim * items
    shared = votes + _WORKER_BYTES_A_ROW * rows
    trial = _TRIAL_BYTES_A_PAIR * min(trial_pairs, items**2)
    need = Footprint(
        DRIVER_BASE + max(2 * votes + _DRIVER_BYTES_A_ROW * rows, trial),
        WORKER_BASE + shared,
        driver_heap=shared,
        executor_heap=shared,
    )
    if refusal := memory.refusal(need, "Lower --dim or --max-vocab, or raise --min-count."):
        raise UserError(f"The partners of {items:,} items need {refusal}")


def with_partners(
    model: Model, training: DataFrame, pairs: int, is_ordered: bool, base: Model | None
) -> Model:
    """`training` has `events` and their `weights`, and about so many `pairs`.

    An update adds to the counts of its base.
    """
    spark = training.sparkSession
    describe(spark, "count the items' pairs")
    earlier = counting.stored_counts(base, model.word_array) if base else None
    if earlier is not None:
        # The base's weights need the base's columns.
        is_ordered, pairs = earlier.values.shape[1] > 1, pairs + 2 * len(earlier)
    tasks = min(pairs, len(model) ** 2) // TASK_PAIRS + 1
    counts = _count(
        model, training, min(MOST_TASKS, max(task_slots(spark), tasks)), is_ordered, earlier
    )

    describe(spark, "find each item's partners")
    builder = partners.Builder.of(model, counts)
    starts, shared = builder.starts, share(spark, builder)

    def block(number: int) -> tuple[int, Floats, Pairs]:
        with one_blas_thread():
            return shared.value.block(starts[number])

    try:
        blocks = Parcels.numbers(spark, len(starts), 4 * task_slots(spark)).map(block).collect()
    finally:
        shared.release()
    tables = counting.to_tables(counts) | {partners.TABLE: builder.table(blocks)}
    return model.with_changes(tables=model.tables | tables)


def _count(
    model: Model, training: DataFrame, tasks: int, is_ordered: bool, earlier: Pairs | None
) -> Pairs:
    """Task `t` adds up the rows of the items `t`, `t + tasks` and so on, and prunes them."""
    spark, widths = training.sparkSession, partners.widths_of(model.counts, partners.COUNTED_SHARE)
    with ExitStack() as cleanup:
        words, known = share(spark, model.word_array), share(spark, (model.counts, widths, earlier))
        cleanup.callback(words.release)
        cleanup.callback(known.release)

        def deal(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, int, tuple[int, Pairs]]]:
            blocks = encoded(batches, words.value)
            parts = chain.from_iterable(counting.count_pairs(*own, is_ordered) for own in blocks)
            for total in _totals(parts):
                rows = counting.both_ways(total)
                owners = rows.items % tasks
                order = np.argsort(owners, kind="stable")
                shares = np.split(order, np.searchsorted(owners[order], np.arange(1, tasks)))
                # A task with nothing new still gets a part, and so passes on the earlier counts.
                for task, own in enumerate(shares):
                    yield task, 0, (task, rows[own])

        def add_up(arrivals: Iterator[tuple[int, Pairs]]) -> Iterator[Pairs]:
            sizes, widths, earlier = known.value
            for task, parts in groupby(arrivals, lambda arrival: arrival[0]):
                rows = Pairs.total(part for _, part in parts)
                if earlier is not None:
                    touched = (earlier.items % tasks == task) | (earlier.partners % tasks == task)
                    old = counting.both_ways(earlier[touched])
                    rows = Pairs.total([rows, old[old.items % tasks == task]])
                yield counting.one_way(counting.strongest(rows, sizes, widths))

        lines = Parcels.of(training.select(sql.col("events"), "weights"))
        return counting.one_way(
            Pairs.joined(lines.then(deal).exchange(tasks).then(add_up).collect())
        )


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
