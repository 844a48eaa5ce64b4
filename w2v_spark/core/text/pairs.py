"""Pairs of neighbouring words, each packed in one integer, and their scores."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Floats, Hashes, Ints
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.buffers import ids_among

# A key is the first word's id, two connectors (each its id plus one, or 0) and the last word's id.
_WORD_BITS, _CONNECTOR_BITS = 24, 8
MAX_WORDS = 2**_WORD_BITS
MAX_CONNECTORS = 2**_CONNECTOR_BITS - 1


def pack(first: Ints, one: Ints, two: Ints, last: Ints) -> Hashes:
    keys = first.astype(np.int64)
    for part, bits in ((one + 1, _CONNECTOR_BITS), (two + 1, _CONNECTOR_BITS), (last, _WORD_BITS)):
        keys <<= bits
        keys |= part
    return keys.view(np.uint64)


def unpack(keys: Hashes) -> tuple[Ints, Ints, Ints, Ints]:
    """The ids of the first word, of the two connectors (-1 for none) and of the last word."""
    bits = keys.view(np.int64)
    last, bits = bits & (MAX_WORDS - 1), bits >> _WORD_BITS
    two, bits = bits & MAX_CONNECTORS, bits >> _CONNECTOR_BITS
    one, bits = bits & MAX_CONNECTORS, bits >> _CONNECTOR_BITS
    return bits & (MAX_WORDS - 1), one - 1, two - 1, last


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The words that may begin or end a phrase, and the connectors that may stand between."""

    words: pa.Array
    connectors: pa.Array

    def pairs_in(self, block: TokenBlock) -> tuple[Hashes, Ints, Ints]:
        """Each pair's key, and the positions of its first and last tokens. None spans sentences."""
        sentences = block.sentences
        ids = ids_among(self.words, block.words).take(sentences.ids)
        opens_sentence = np.zeros(len(ids) + 1, np.bool_)
        opens_sentence[sentences.offsets] = True
        if not len(self.connectors):
            starts = np.flatnonzero((ids[:-1] >= 0) & (ids[1:] >= 0) & ~opens_sentence[1:-1])
            ends, none = starts + 1, np.array(-1)
            return pack(ids[starts], none, none, ids[ends]), starts, ends

        connectors = ids_among(self.connectors, block.words).take(sentences.ids)
        places = np.flatnonzero(connectors < 0)
        sentence, known = np.cumsum(opens_sentence)[places], ids[places] >= 0
        paired = known[:-1] & known[1:] & (np.diff(sentence) == 0) & (np.diff(places) <= 3)
        starts, ends = places[:-1][paired], places[1:][paired]
        one, two = connectors[starts + 1], connectors[np.minimum(starts + 2, ends)]
        return pack(ids[starts], one, two, ids[ends]), starts, ends


def npmi(together: Ints, first: Ints, last: Ints, tokens: int) -> Floats:
    """Normalized pointwise mutual information: 0 for independent words, 1 for inseparable ones."""
    surprise = np.log(tokens / together)
    scores: Floats = (np.log(tokens / first) + np.log(tokens / last)) / surprise - 1
    return scores.clip(-1, 1)


def discounted(together: Ints, first: Ints, last: Ints, tokens: int, discount: int) -> Floats:
    """The score of Mikolov et al. (2013), times the corpus's tokens as in word2phrase."""
    scores: Floats = (together - discount) / first / last * tokens
    return scores
