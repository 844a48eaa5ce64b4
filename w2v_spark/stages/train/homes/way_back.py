"""Bringing a round's deltas to the driver through Spark, in jobs of bounded size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from pyspark.sql import SparkSession

from w2v_spark.core.merge.deltas import Total
from w2v_spark.core.merge.rules import MEASURING_REPLICAS
from w2v_spark.core.plan.traffic import MOST_UNSUMMED_SHARE
from w2v_spark.core.round.train import Report, RoundJob
from w2v_spark.spark.cluster import result_limit, task_slots
from w2v_spark.spark.parcels import Cached, Parcels
from w2v_spark.stages.train.replicas import block_of, delta_keys, report_keys

# The most that one job returns to the driver, where Spark's own limit is not lower.
RESULT_BYTES = 128 << 20

Keyed = tuple[int, Any]
# Some of a round's blocks, and a function that gives the total of the deltas to each.
Totals = tuple[Iterable[int], Callable[[int], Total]]


class WayBack:
    """Deltas come as they are while they are small beside the model, and else summed by block.

    Either way the driver gets the same totals, and at most one model's worth of bytes.
    """

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        # Rounds of as many replicas are alike, so one that was too large decides for the rest.
        self._sums_for: set[int] = set()

    def receive(
        self, job: RoundJob, trained: Parcels[Keyed], cleanup: ExitStack
    ) -> tuple[list[Report], Iterable[Totals]]:
        limit = min(RESULT_BYTES, result_limit(self._spark) * 9 // 10)
        replicas, blocks = len(job.round.cells), range(len(job.layout.blocks))
        if replicas * job.most_bytes_back <= limit:
            by_block = _by_block(job, trained.collect())
            return [report for _, report in by_block[-1]], [_totals(job, blocks, by_block)]
        if replicas not in self._sums_for:
            kept = trained.cached()
            cleanup.callback(kept.release)
            found = kept.sizes(replicas)
            sizes = [found.get(number, 0) for number in blocks]
            if max(sizes) <= limit and sum(sizes) <= MOST_UNSUMMED_SHARE * job.layout.nbytes:
                return _reports(job, kept, limit), _as_they_are(job, kept, sizes, limit)
            self._sums_for.add(replicas)
            trained = kept.select()
        return self._summed(job, trained, limit, cleanup)

    def _summed(
        self, job: RoundJob, trained: Parcels[Keyed], limit: int, cleanup: ExitStack
    ) -> tuple[list[Report], Iterable[Totals]]:
        layout = job.layout
        tasks = min(task_slots(self._spark), len(layout.blocks))

        def add_up(items: Iterable[Keyed]) -> Iterator[Keyed]:
            for number, group in groupby(items, lambda item: block_of(job, item[0])):
                if number < 0:
                    yield from group
                else:
                    yield number, total_of(job, number, group)

        addressed = trained.map(lambda item: (block_of(job, item[0]) % tasks, item[0], item))
        kept = addressed.exchange(tasks).then(add_up).cached()
        cleanup.callback(kept.release)
        step = max(1, limit // (layout.blocks[0].stop * (4 * layout.dim + Total.BYTES_A_ROW)))

        def batches() -> Iterator[Totals]:
            for first in range(0, len(layout.blocks), step):
                totals = dict(kept.fetch(range(first, first + step)))
                yield totals, totals.__getitem__

        return _reports(job, kept, limit), batches()


def total_of(job: RoundJob, number: int, deltas: Iterable[Keyed]) -> Total:
    return job.total(number, map(itemgetter(1), deltas))


def _as_they_are(
    job: RoundJob, kept: Cached[Any], sizes: list[int], limit: int
) -> Iterator[Totals]:
    cuts, size = [0], 0
    for number, more in enumerate(sizes):
        if size + more > limit:
            cuts, size = [*cuts, number], 0
        size += more
    for first, last in pairwise([*cuts, len(sizes)]):
        keys = range(delta_keys(job, first).start, delta_keys(job, last).start)
        yield _totals(job, range(first, last), _by_block(job, kept.fetch(keys)))


def _reports(job: RoundJob, kept: Cached[Any], limit: int) -> list[Report]:
    # The first few have moments, which grow with the square of the dimension.
    keys, at_once = report_keys(job), max(1, limit // job.moment_bytes)
    cuts = [keys.start, *keys[at_once:MEASURING_REPLICAS:at_once], keys.stop]
    fetched = (item for span in pairwise(cuts) for item in kept.fetch(range(*span)))
    return [report for _, report in sorted(fetched, key=itemgetter(0))]


def _by_block(job: RoundJob, items: Iterable[Keyed]) -> dict[int, list[Keyed]]:
    by_block = defaultdict(list)
    for item in sorted(items, key=itemgetter(0)):
        by_block[block_of(job, item[0])].append(item)
    return by_block


def _totals(job: RoundJob, numbers: range, by_block: dict[int, list[Keyed]]) -> Totals:
    return numbers, lambda number: total_of(job, number, by_block.get(number, ()))
