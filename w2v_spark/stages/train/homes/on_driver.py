"""The parameters at home on the driver, which merges them itself."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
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
from w2v_spark.spark.errors import SPARK_ERRORS
from w2v_spark.spark.parcels import Parcels, Stored
from w2v_spark.spark.share import share
from w2v_spark.stages.train.encode import Cells
from w2v_spark.stages.train.homes import STORED_BYTES_A_SECOND
from w2v_spark.stages.train.replicas import block_of, delta_keys, report_keys, train_replicas
from w2v_spark.storage.bundles import damage_to, quick_checksum
from w2v_spark.storage.work import WorkFolder, discard, work_file

log = logging.getLogger(__name__)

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
        self._matrix = origin.whole() if resumed is None else resumed

    def train(self, job: RoundJob) -> Outcome:
        with ExitStack() as cleanup, one_blas_thread():
            threads = cleanup.enter_context(ThreadPoolExecutor(min(machine.cores(), _MOST_THREADS)))
            reports, batches = self._run_replicas(job, threads, cleanup)
            rules, norms = job.rules(reports), [0.0]
            for numbers, total_of in batches:

                def merge(number: int, total_of: Callable[[int], Total] = total_of) -> float:
                    rows = self._matrix[job.layout.blocks[number]]
                    return job.merge(number, rows, total_of(number), rules)

                norms += threads.map(merge, numbers)
        return Outcome.of(reports, norms)

    def parameters(self) -> Floats:
        return self._matrix

    def checkpoint_seconds(self) -> float:
        return self._matrix.nbytes / STORED_BYTES_A_SECOND

    def forget_earlier(self, spared: Collection[str]) -> None:
        """There are none, as rows move in place."""

    def temper(self, shares: Floats) -> None:
        before = self._origin.whole()
        for block in self._origin.layout.blocks:
            self._matrix[block] = tempered(before[block], self._matrix[block], shares[block])

    def _run_replicas(
        self, job: RoundJob, threads: ThreadPoolExecutor, cleanup: ExitStack
    ) -> tuple[list[Report], Iterable[Totals]]:
        if self._folder:
            try:
                return self._through_files(job, self._folder, cleanup)
            except SPARK_ERRORS as failure:
                # An executor that came after the folder was tried may not have it mounted.
                is_unmounted = "FileNotFoundError" in str(failure)
                if not is_unmounted or isinstance(self._cells.kept, Stored):
                    raise
                log.info("An executor lacks %s, so rows now go through Spark.", self._folder.uri)
                self._folder = None
        rows: SentRows = self._matrix
        if job.plan.is_compact:
            rows = np.empty(rows.shape, np.uint16)

            def round_off(block: slice) -> None:
                rows[block] = to_send(self._matrix[block], compact=True)

            list(threads.map(round_off, job.layout.blocks))
        shared = share(self._spark, rows)
        cleanup.callback(shared.release)
        return self._through_spark(job, self._replicas(job, lambda: shared.value), cleanup)

    def _replicas(self, job: RoundJob, sent: Callable[[], SentRows]) -> Parcels[tuple[int, Any]]:
        """`sent` gives a task all rows, to take its own from."""

        def rows_for(cell: Cell) -> list[SentRows]:
            rows = sent().take(cell.rows, axis=0)
            return [rows[at] for _, at in job.layout.split(cell.rows)]

        return train_replicas(self._cells, job, rows_for)

    def _through_files(
        self, job: RoundJob, folder: WorkFolder, cleanup: ExitStack
    ) -> tuple[list[Report], Iterable[Totals]]:
        place = folder.new("rows")
        cleanup.callback(discard, place)
        file = _RowsFile.write(storage.join(place, "all"), self._matrix, job)
        stored = self._replicas(job, file.mapped).store(folder)
        cleanup.callback(stored.release)
        file.check(job.layout.blocks)
        reports = [report for _, report in stored.read(report_keys(job))]
        blocks = range(len(job.layout.blocks))
        return reports, [(blocks, lambda at: _total(job, at, stored.read(delta_keys(job, at))))]

    def _through_spark(
        self, job: RoundJob, trained: Parcels[tuple[int, Any]], cleanup: ExitStack
    ) -> tuple[list[Report], Iterable[Totals]]:
        blocks = range(len(job.layout.blocks))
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


@dataclass(frozen=True)
class _RowsFile:
    """All rows as they are sent, with a checksum for each block."""

    path: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    checksums: list[int]

    @classmethod
    def write(cls, path: str, matrix: Floats, job: RoundJob) -> "_RowsFile":
        checksums = []
        with work_file(path) as file:
            for block in job.layout.blocks:
                rows = to_send(matrix[block], job.plan.is_compact)
                file.write(content := rows.data.cast("B"))
                checksums.append(quick_checksum([content]))
        return cls(path, rows.dtype, matrix.shape, checksums)

    def mapped(self) -> SentRows:
        """A task reads only the pages that it touches."""
        return np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.shape))

    def check(self, blocks: list[slice]) -> None:
        """The driver checks it once, after the tasks, none of which reads a whole block."""
        for block, checksum in zip(blocks, self.checksums, strict=True):
            # A block at a time, so that the driver's memory does not grow by the file.
            if quick_checksum([self.mapped()[block].data.cast("B")]) != checksum:
                raise damage_to(self.path)


def _total(job: RoundJob, number: int, items: Iterable[tuple[int, Any]]) -> Total:
    return job.total(number, map(itemgetter(1), items))
