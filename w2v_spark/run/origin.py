"""The parameters before the first round: random rows, and any that an earlier model brings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.merge.parameters import Layout, Parameters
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
        places = self.start._ids_in(base)
        yield places, base.vectors
        if base.tree:
            yield words + np.arange(len(base.tree.vectors)), base.tree.vectors
        elif base.output_vectors is not None:
            yield words + places, base.output_vectors

    def whole(self) -> Floats:
        layout = self.layout
        matrix = Parameters.initial(layout.words, layout.outputs, layout.dim, self.seed).matrix
        for rows, values in self.carried():
            matrix[rows] = values
        return matrix
