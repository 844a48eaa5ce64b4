"""Where training starts: from random vectors, or from an earlier model that grows."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.merge.parameters import Parameters
from w2v_spark.core.sgd.huffman import grow_tree, huffman_tree
from w2v_spark.core.sgd.tables import Prediction, Tables
from w2v_spark.core.text.phrases import Phrases
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.model import Model

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Previous:
    """What an update keeps of the model that it starts from."""

    words: pa.Array
    tokenizer: Tokenizer
    phrases: Phrases | None


@dataclass(frozen=True, eq=False)
class Start:
    """The model's words. `ids` has the model's id, or -1, for each word of the corpus."""

    vocabulary: Vocabulary
    ids: Ints
    corpus_counts: Ints
    base: Model | None
    tree: Ints | None = None
    # For each input row, then each output row: the share of its move that it keeps. None: all.
    move_shares: Floats | None = None

    @classmethod
    def of(cls, corpus: Vocabulary, base: Model | None, settings: "Settings") -> "Start":
        vocabulary = _combine(base, corpus, settings.max_vocab) if base else corpus
        ids = vocabulary.ids_of(corpus.words) if base else np.arange(len(corpus))
        counts = np.bincount(ids[ids >= 0], corpus.counts[ids >= 0], len(vocabulary))
        start = cls(vocabulary, ids, counts.astype(np.int64), base)
        if settings.objective != "hierarchical":
            return start
        if base and base.tree:
            tree = grow_tree(base.tree.children, start._ids_in(base), vocabulary.counts)
        else:
            tree = huffman_tree(vocabulary.counts)
        return dataclasses.replace(start, tree=tree)

    @property
    def new_share(self) -> float:
        """This corpus's share of all that the model will have seen."""
        return float(self.corpus_counts.sum() / self.vocabulary.counts.sum())

    def task(self, form: Prediction) -> Tables:
        # Noise follows this corpus, so that the words it lacks are not pushed away.
        return Tables.of(form, self.vocabulary.counts, self.tree, self.corpus_counts)

    def parameters(self, dim: int, seed: int) -> Parameters:
        words, base = len(self.vocabulary), self.base
        parameters = Parameters.initial(words, words - (self.tree is not None), dim, seed)
        if base:
            rows = self._ids_in(base)
            parameters.inputs[rows] = base.vectors
            if base.tree:
                parameters.outputs[: len(base.tree.vectors)] = base.tree.vectors
            elif base.output_vectors is not None:
                parameters.outputs[rows] = base.output_vectors
        return parameters

    def temper(self, trained: Parameters, seed: int) -> None:
        """Take back part of each row's move, where `move_shares` asks for it."""
        if self.move_shares is not None:
            before = self.parameters(trained.matrix.shape[1], seed).matrix
            trained.matrix[:] = before + self.move_shares[:, None] * (trained.matrix - before)

    def _ids_in(self, base: Model) -> Ints:
        return self.vocabulary.ids_of(_words(base))


def carried_over(base: Model | None) -> Previous | None:
    return Previous(_words(base), base.tokenizer, base.phrases) if base else None


def _combine(base: Model, corpus: Vocabulary, limit: int | None) -> Vocabulary:
    """Every old word stays. New ones join, the most frequent first, while there is room."""
    # An imported model has no counts.
    old = Vocabulary(_words(base), base.counts.clip(1))
    known = old.ids_of(corpus.words)
    np.add.at(old.counts, known[known >= 0], corpus.counts[known >= 0])
    joining = np.flatnonzero(known < 0)[: limit and max(0, limit - len(old))]
    log.info("%s new words join the model's %s", f"{len(joining):,}", f"{len(old):,}")
    return Vocabulary.ranked(pa.concat_tables([old.to_table(), corpus.to_table().take(joining)]))


def _words(model: Model) -> pa.Array:
    return pa.array(model.words, pa.large_string())
