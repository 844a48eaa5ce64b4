"""The random choices of one pass: which tokens stay, and how far each one looks."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Ints
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.sgd.tables import Tables


@dataclass(frozen=True, eq=False)
class Windows:
    """A token's context is the `reach` (uint16) tokens on each side, within its sentence."""

    sentences: Sentences
    reach: Ints

    @classmethod
    def draw(cls, sentences: Sentences, tables: Tables, random: np.random.Generator) -> "Windows":
        config = tables.config
        if config.sample:
            chances = random.random(len(sentences.ids), np.float32)
            sentences = sentences.keep_tokens(chances < tables.keep.take(sentences.ids))
        tokens = len(sentences.ids)
        if config.unordered:
            order = np.argsort(sentences.sentence_of_token + random.random(tokens))
            sentences = Sentences(sentences.ids.take(order), sentences.offsets)
        least = config.window if config.fixed_window else 1
        return cls(sentences, random.integers(least, config.window + 1, tokens, np.uint16))
