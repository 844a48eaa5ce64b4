"""The job at the heart of a round, in which each cell trains a replica. Both homes run it.

    home --rows of the cell's words--> replica --a delta to each block--> home
                                          |
                                          +--loss and moments--> driver --rules--> home

What the replicas return is keyed, so that a block's deltas lie together and by cell. With 3
replicas, keys -3 to -1 are their reports, 0 to 2 the deltas to block 0, 3 to 5 those to block 1.
"""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.deltas import SentRows
from w2v_spark.core.round.cell import Cell
from w2v_spark.core.round.state import Outcome
from w2v_spark.core.round.train import RoundJob
from w2v_spark.run.blocks import StoredBlocks
from w2v_spark.spark.parcels import Parcels
from w2v_spark.stages.train.encode import Cells


class Home(Protocol):
    """Where the parameters live between rounds."""

    @property
    def parameters(self) -> Floats | StoredBlocks: ...

    def train(self, job: RoundJob) -> Outcome:
        """Run the replicas on the cells of a round, and merge their changes."""

    def forget_earlier(self, spared: Collection[str]) -> None:
        """Delete the blocks of earlier rounds, but for those in the spared folders."""

    def temper(self, shares: Floats) -> None:
        """Keep only this share of each row's move since the run began."""


def train_replicas(
    cells: Cells, job: RoundJob, rows_for: Callable[[Cell], Sequence[SentRows]]
) -> Parcels[tuple[int, Any]]:
    """Each replica's `Report` and `Delta`s, keyed. `rows_for` runs in the task."""
    objective, numbers = cells.objective, job.round.cells

    def train(items: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        for number, group in groupby(items, itemgetter(0)):
            parts, place = map(itemgetter(1), group), numbers.index(number)
            cell = next(parts)
            report, deltas = job.train(objective.value, cell, parts, rows_for(cell))
            _settle_worker()
            yield report_keys(job)[place], report
            for block, delta in deltas:
                yield delta_keys(job, block)[place], delta

    return cells.kept.select(numbers).then(train)


def report_keys(job: RoundJob) -> range:
    return range(-len(job.round.cells), 0)


def delta_keys(job: RoundJob, block: int) -> range:
    replicas = len(job.round.cells)
    return range(block * replicas, (block + 1) * replicas)


def block_of(job: RoundJob, key: int) -> int:
    """The block that the value under this key belongs to, or -1 for a report."""
    return key // len(job.round.cells)


@cache
def _settle_worker() -> None:
    """Spark collects garbage after every task, which Numba's many objects would make slow."""
    gc.freeze()
