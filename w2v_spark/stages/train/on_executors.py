"""The parameters at home in a work folder, as row blocks that only executors read and write.

No process holds more than a cell's rows. A round is four jobs, which pass files by key:

    ask      each cell names the rows that it needs of each block
    serve    each block answers each cell with those rows
    train    each cell trains on its rows, and addresses a delta to each block
    merge    each block adds up its deltas, and is written anew

Say block 0 has rows 0 to 3, and cells 0 and 1 have the words {0, 1} and {0, 3}. Block 0 serves
rows 0 and 1 to cell 0, and rows 0 and 3 to cell 1. It then merges two changes into row 0, takes
the one change to row 1 and to row 3, and leaves row 2 as it was.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.merge.deltas import SentRows, to_send
from w2v_spark.core.merge.rules import one_blas_thread, tempered
from w2v_spark.core.round.cell import Cell
from w2v_spark.core.round.state import Outcome
from w2v_spark.core.round.train import RoundJob
from w2v_spark.run.blocks import StoredBlocks, write_block
from w2v_spark.run.origin import Origin
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.parcels import Parcels, Stored
from w2v_spark.stages.train.encode import Cells
from w2v_spark.stages.train.replicas import delta_keys, report_keys, train_replicas
from w2v_spark.storage.bundles import Bundle, read_bundles
from w2v_spark.storage.work import WorkFolder, discard


class ExecutorsHome:
    """`cells` must be stored in the folder."""

    def __init__(
        self,
        spark: SparkSession,
        cells: Cells,
        origin: Origin,
        resumed: Floats | StoredBlocks | None,
        folder: WorkFolder,
    ) -> None:
        self._spark, self._cells, self._origin, self._folder = spark, cells, origin, folder
        self._layout = origin.layout
        if isinstance(resumed, StoredBlocks) and folder.own(resumed.folder) == resumed.folder:
            self.parameters = resumed
        elif resumed is not None:
            self.parameters = StoredBlocks.copy_of(resumed, self._layout, folder.new("blocks"))
        else:
            with ExitStack() as cleanup:
                first_rows = self._first_rows(cleanup)
                self._rewrite(lambda number: (first_rows(number), 0.0))

    def train(self, job: RoundJob) -> Outcome:
        before, blocks = self.parameters, len(self._layout.blocks)
        with ExitStack() as cleanup:
            served = self._serve(job, self._ask(job, cleanup), cleanup)

            def rows_for(cell: Cell) -> list[SentRows]:
                first = job.round.cells.index(cell.number) * blocks
                return [rows for _, rows in served.read(range(first, first + blocks))]

            trained = train_replicas(self._cells, job, rows_for).store(self._folder)
            cleanup.callback(trained.release)
            reports = [report for _, report in trained.read(report_keys(job))]
            with one_blas_thread():
                rules = self._write([(0, job.rules(reports))], cleanup)

            def merge(number: int) -> tuple[Floats, float]:
                rows, deltas = before.block(number), trained.read(delta_keys(job, number))
                total = job.total(number, (delta for _, delta in deltas))
                return rows, job.merge(number, rows, total, rules.read(0))

            return Outcome.of(reports, self._rewrite(merge))

    def forget_earlier(self, spared: Collection[str]) -> None:
        self._folder.sweep("blocks", [self.parameters.folder, *spared])

    def temper(self, shares: Floats) -> None:
        trained, blocks = self.parameters, self._layout.blocks
        with ExitStack() as cleanup:
            first_rows = self._first_rows(cleanup)
            parts = self._write(enumerate(shares[block] for block in blocks), cleanup)
            self._rewrite(
                lambda at: (tempered(first_rows(at), trained.block(at), parts.read(at)), 0.0)
            )

    def _ask(self, job: RoundJob, cleanup: ExitStack) -> Stored[Ints]:
        """The rows that each cell needs of each block, under the keys of its delta."""
        cells, numbers = self._cells.kept, job.round.cells
        assert isinstance(cells, Stored)

        def ask(place: int) -> Iterator[tuple[int, Ints]]:
            for _, cell in cells.read(numbers[place : place + 1]):
                assert isinstance(cell, Cell)
                for number, span in job.layout.split(cell.rows):
                    rows = cell.rows[span] - job.layout.blocks[number].start
                    yield delta_keys(job, number)[place], rows
                return

        asked = Parcels.numbers(self._spark, len(numbers)).flat_map(ask).store(self._folder)
        cleanup.callback(asked.release)
        return asked

    def _serve(self, job: RoundJob, asked: Stored[Ints], cleanup: ExitStack) -> Stored[SentRows]:
        """The rows that were asked for, keyed so that a cell's lie together and by block."""
        stored, blocks = self.parameters, len(self._layout.blocks)

        def serve(number: int) -> Iterator[tuple[int, SentRows]]:
            keys, block = delta_keys(job, number), None
            for key, rows in asked.read(keys):
                block = stored.block(number) if block is None else block
                sent = to_send(block.take(rows, axis=0), job.plan.is_compact)
                yield keys.index(key) * blocks + number, sent

        served = self._blocks().flat_map(serve).store(self._folder)
        cleanup.callback(served.release)
        return served

    def _first_rows(self, cleanup: ExitStack) -> Callable[[int], Floats]:
        """A function that gives a task any block as it was before the run."""
        layout, seed = self._layout, self._origin.seed

        def pieces() -> Iterator[tuple[int, tuple[Ints, Floats]]]:
            for rows, values in self._origin.carried():
                order = np.argsort(rows)
                for number, span in layout.split(rows[order]):
                    within = rows[order[span]] - layout.blocks[number].start
                    yield number, (within, values[order[span]])

        carried = self._write(pieces(), cleanup)

        def first_rows(number: int) -> Floats:
            block = layout.initial(number, seed)
            for _, (rows, values) in read_bundles([carried], range(number, number + 1)):
                block[rows] = values
            return block

        return first_rows

    def _rewrite(self, make: Callable[[int], tuple[Floats, float]]) -> list[float]:
        """Replace each block by what `make` gives, and return the figure that came with each."""
        place = self._folder.new("blocks")

        def rewrite(numbers: Iterator[int]) -> Iterator[tuple[int, tuple[str, int], float]]:
            with one_blas_thread():
                for number in numbers:
                    rows, figure = make(number)
                    yield number, write_block(place, number, rows), figure

        _, files, figures = zip(*sorted(self._blocks().then(rewrite).collect()), strict=True)
        self.parameters = StoredBlocks(self._layout, place, list(files))
        return list(figures)

    def _blocks(self) -> Parcels[int]:
        # The first blocks have the frequent words and most of the work, so they are dealt in turn.
        return Parcels.numbers(self._spark, len(self._layout.blocks), task_slots(self._spark))

    def _write(self, items: Any, cleanup: ExitStack) -> Bundle:
        place = self._folder.new("rows")
        cleanup.callback(discard, place)
        return Bundle.write(storage.join(place, "driver"), items)
