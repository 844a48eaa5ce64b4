"""The parameters at home on the driver, which merges them itself."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from w2v_spark import machine, storage
from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.deltas import SentRows, Total, to_send
from w2v_spark.core.merge.rules import MEASURING_REPLICAS, one_blas_thread, tempered
from w2v_spark.core.round.cell import Cell
from w2v_spark.core.round.state import Outcome
from w2v_spark.core.round.train import Report, RoundJob
from w2v_spark.run.blocks import StoredBlocks
from w2v_spark.run.origin import Origin
from w2v_spark.spark.cluster import result_limit, task_slots
from w2v_spark.spark.parcels import Parcels
from w2v_spark.spark.share import share
from w2v_spark.stages.train.encode import Cells
from w2v_spark.stages.train.replicas import block_of, delta_keys, report_keys, train_replicas
from w2v_spark.storage.work import WorkFolder, discard, work_file

# The most that one job returns to the driver, where Spark's own limit is not lower.
RESULT_BYTES = 128 << 20
# Each holds the total of a block while it merges.
_MOST_THREADS = 8

# Some of a round's blocks, and a function that gives the total of the deltas to each.
Totals = tuple[Iterable[int], Callable[[int], Total]]


class DriverHome:
    """Rows and deltas pass through the folder if there is one, and else through Spark."""

    def __init__(
        self,
        spark: SparkSession,
        cells: Cells,
        origin: Origin,
        resumed: Floats | StoredBlocks | None,
        folder: WorkFolder | None,
    ) -> None:
        self._spark, self._cells, self._origin, self._folder = spark, cells, origin, folder
        if isinstance(resumed, StoredBlocks):
            resumed = resumed.rows(0, origin.layout.rows)
        self.parameters = origin.whole() if resumed is None else resumed

    def train(self, job: RoundJob) -> Outcome:
        with ExitStack() as cleanup, one_blas_thread():
            threads = cleanup.enter_context(ThreadPoolExecutor(min(machine.cores(), _MOST_THREADS)))
            sent = self._send(job, threads, cleanup)

            def rows_for(cell: Cell) -> list[SentRows]:
                rows = sent().take(cell.rows, axis=0)
                return [rows[at] for _, at in job.layout.split(cell.rows)]

            trained = train_replicas(self._cells, job, rows_for)
            reports, batches = self._receive(job, trained, cleanup)
            rules, norms = job.rules(reports), [0.0]
            for numbers, total_of in batches:

                def merge(number: int, total_of: Callable[[int], Total] = total_of) -> float:
                    rows = self.parameters[job.layout.blocks[number]]
                    return job.merge(number, rows, total_of(number), rules)

                norms += threads.map(merge, numbers)
        return Outcome.of(reports, norms)

    def forget_earlier(self, spared: Collection[str]) -> None:
        """There are none, as rows move in place."""

    def temper(self, shares: Floats) -> None:
        before = self._origin.whole()
        for block in self._origin.layout.blocks:
            self.parameters[block] = tempered(before[block], self.parameters[block], shares[block])

    def _send(
        self, job: RoundJob, threads: ThreadPoolExecutor, cleanup: ExitStack
    ) -> Callable[[], SentRows]:
        """A function that gives a task all rows, to take its own from."""
        # From an object store, each replica would fetch them all.
        if self._folder and not storage.is_remote(self._folder.uri):
            place = self._folder.new("rows")
            cleanup.callback(discard, place)
            return _write_rows(storage.join(place, "all"), self.parameters, job)
        rows: SentRows = self.parameters
        if job.plan.is_compact:
            rows = np.empty(rows.shape, np.uint16)

            def round_off(block: slice) -> None:
                rows[block] = to_send(self.parameters[block], compact=True)

            list(threads.map(round_off, job.layout.blocks))
        shared = share(self._spark, rows)
        cleanup.callback(shared.release)
        return lambda: shared.value

    def _receive(
        self, job: RoundJob, trained: Parcels[tuple[int, Any]], cleanup: ExitStack
    ) -> tuple[list[Report], Iterable[Totals]]:
        blocks = range(len(job.layout.blocks))
        if self._folder:
            stored = trained.store(self._folder)
            cleanup.callback(stored.release)
            reports = [report for _, report in stored.read(report_keys(job))]
            return reports, [(blocks, lambda at: _total(job, at, stored.read(delta_keys(job, at))))]

        limit = min(RESULT_BYTES, result_limit(self._spark) * 9 // 10)
        if len(job.round.cells) * job.most_bytes_back <= limit:
            # So little comes back that a shuffle would cost more than it saves.
            by_block = defaultdict(list)
            for item in sorted(trained.collect(), key=itemgetter(0)):
                by_block[block_of(job, item[0])].append(item)
            reports = [report for _, report in by_block[-1]]
            return reports, [(blocks, lambda at: _total(job, at, by_block[at]))]
        return self._sum_on_executors(job, trained, limit, cleanup)

    def _sum_on_executors(
        self, job: RoundJob, trained: Parcels[tuple[int, Any]], limit: int, cleanup: ExitStack
    ) -> tuple[list[Report], Iterable[Totals]]:
        """The driver then receives one model's worth at most, in jobs of `limit` bytes."""
        layout = job.layout
        tasks = min(task_slots(self._spark), len(layout.blocks))

        def add_up(items: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
            for number, group in groupby(items, lambda item: block_of(job, item[0])):
                if number < 0:
                    yield from group
                else:
                    yield number, _total(job, number, group)

        addressed = trained.map(lambda item: (block_of(job, item[0]) % tasks, item[0], item))
        kept = addressed.exchange(tasks).then(add_up).keep(None)
        cleanup.callback(kept.release)
        step = max(1, limit // (layout.blocks[0].stop * (4 * layout.dim + Total.BYTES_A_ROW)))

        def batches() -> Iterator[Totals]:
            for first in range(0, len(layout.blocks), step):
                totals = dict(kept.fetch(range(first, first + step)))
                yield totals, totals.__getitem__

        # The first few reports have moments, which grow with the square of the dimension.
        keys, at_once = report_keys(job), max(1, limit // job.moment_bytes)
        cuts = [keys.start, *keys[at_once:MEASURING_REPLICAS:at_once], keys.stop]
        fetched = (kept.fetch(range(*span)) for span in pairwise(cuts))
        return [report for some in fetched for _, report in some], batches()


def _write_rows(path: str, parameters: Floats, job: RoundJob) -> Callable[[], SentRows]:
    """The function returned maps the file, so a task reads only the pages that it touches."""
    with work_file(path) as file:
        for block in job.layout.blocks:
            rows = to_send(parameters[block], job.plan.is_compact)
            file.write(rows.data.cast("B"))
    dtype, shape = rows.dtype, parameters.shape
    return lambda: np.asarray(np.memmap(path, dtype, "r", shape=shape))


def _total(job: RoundJob, number: int, items: Iterable[tuple[int, Any]]) -> Total:
    return job.total(number, map(itemgetter(1), items))
