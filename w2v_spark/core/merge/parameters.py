"""Both matrices as one array, and the row blocks in which they travel."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats

# Small enough to stay in a CPU's cache through a merge, large enough to be few.
BLOCK_BYTES = 512 << 10
# What a row's delta carries beside its values.
ROW_OVERHEAD_BYTES = 20


@dataclass(frozen=True, eq=False)
class Parameters:
    """A float32 input row for each word, then an output row for each word or inner node."""

    matrix: Floats
    words: int

    @classmethod
    def initial(cls, words: int, outputs: int, dim: int, seed: int) -> "Parameters":
        parameters = cls(np.zeros((words + outputs, dim), np.float32), words)
        inputs = parameters.inputs
        np.random.default_rng(seed).random(out=inputs, dtype=np.float32)
        inputs -= 0.5
        inputs *= 2 / dim
        return parameters

    @property
    def inputs(self) -> Floats:
        return self.matrix[: self.words]

    @property
    def outputs(self) -> Floats:
        return self.matrix[self.words :]

    def blocks(self) -> list[slice]:
        """Runs of rows that cover the array; none holds rows of both matrices."""
        step = max(1, BLOCK_BYTES // (self.matrix[0].nbytes + ROW_OVERHEAD_BYTES))
        return [
            slice(start, min(start + step, end))
            for begin, end in ((0, self.words), (self.words, len(self.matrix)))
            for start in range(begin, end, step)
        ]
