"""What a kernel needs beside the rows: the model's settings, and tables by word."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.sgd.huffman import Codes, codes_of
from w2v_spark.core.sgd.noise import NoiseTable

Architecture = Literal["skipgram", "cbow"]
ObjectiveName = Literal["negative", "hierarchical", "nce", "softmax"]
SampleFormula = Literal["paper", "word2vec"]


@dataclass(frozen=True)
class ModelConfig:
    """The settings that say which word is predicted from which, and with what loss."""

    architecture: Architecture = "skipgram"
    objective: ObjectiveName = "negative"
    window: int = 5
    fixed_window: bool = False
    negative: int = 5
    noise_exponent: float = 0.75
    sample: float = 0.0
    sample_formula: SampleFormula = "paper"
    # Sentences are sets: their order is drawn afresh in each pass.
    unordered: bool = False
    # A context word's step is divided by its window's size to this power.
    pair_discount: float = 0.0

    @property
    def mean_context(self) -> int:
        """The mean number of context words at a position, in a long sentence."""
        return 2 * self.window if self.fixed_window else self.window + 1

    @property
    def input_spread(self) -> float:
        """The share of the inputs' variance that is left in what the outputs meet."""
        if self.architecture == "skipgram":
            return 1.0
        reaches = np.arange(self.window if self.fixed_window else 1, self.window + 1)
        return float(np.mean(1 / (2 * reaches)))


@dataclass(frozen=True, eq=False)
class Tables:
    """The tables for the words of one replica. Those its objective lacks are empty."""

    config: ModelConfig
    keep: Floats
    noise: NoiseTable = field(default_factory=lambda: NoiseTable(np.zeros((1, 2), np.uint32)))
    logit_offsets: Floats = field(default_factory=lambda: np.empty(0, np.float32))
    codes: Codes = field(default_factory=lambda: codes_of(np.empty((0, 2), np.int32)), repr=False)

    @property
    def words(self) -> int:
        return len(self.keep)


def keep_probabilities(counts: Ints, threshold: float, formula: SampleFormula) -> Floats:
    """The chance that subsampling keeps each word."""
    if threshold == 0:
        return np.ones(len(counts), np.float32)
    ratio = threshold * counts.sum() / counts
    keep = np.sqrt(ratio) + (ratio if formula == "word2vec" else 0)
    return np.asarray(keep.clip(max=1), np.float32)
