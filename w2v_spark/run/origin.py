"""The parameters before the first round: random rows, and any that an earlier model brings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.merge.parameters import Layout
from w2v_spark.model.matrices import Rows, read_rows, step_of
from w2v_spark.run.start import Start


@dataclass(frozen=True, eq=False)
class Origin:
    layout: Layout
    seed: int
    start: Start

    @property
    def move_shares(self) -> Floats | None:
        return self.start.move_shares

    def carried(self) -> Iterator[tuple[Ints, Floats]]:
        """The earlier model's rows, a part at a time, each with its place among the new ones."""
        base, words = self.start.base, self.layout.words
        if base is None:
            return
        places, outputs = self.start.base_rows, base.output_rows
        yield from _in_parts(places, base.input_rows)
        if base.tree:
            yield from _in_parts(words + np.arange(len(base.tree.children)), base.tree.rows)
        elif outputs is not None:
            yield from _in_parts(words + places, outputs)

    def whole(self) -> Floats:
        matrix = self.layout.initial_matrix(self.seed)
        for rows, values in self.carried():
            matrix[rows] = values
        return matrix


def _in_parts(places: Ints, matrix: Rows) -> Iterator[tuple[Ints, Floats]]:
    step = step_of(matrix)
    for start in range(0, len(places), step):
        yield places[start : start + step], read_rows(matrix, start, start + step)
