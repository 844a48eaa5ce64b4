"""Digests of a run's sentences or baskets, by which a later run knows the same data again.

None depends on the order of the rows, the files that hold them, or the vocabulary.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from w2v_spark.core.arrays import Bools, Hashes, Ints, mix, run_starts
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.tallies import word_hashes

# Every key is below this, so that Spark's signed numbers hold it.
ALL_KEYS = 2**62
MOST_COUNTED = 2**16
MOST_NAMED = 2**20
# A sentence's digest takes no more of a token's hash than this, so it cannot give a token away.
_TOKEN_BITS = 6

# counted: a key is a sentence or a basket with no id, and its value is how often it occurs.
# named: a key is a basket's id and time, and its value is a digest of those and its items.
# whole: there are no keys, as a graph is the same only as a whole.
Kind = Literal["counted", "named", "whole"]


@dataclass(frozen=True, eq=False)
class Digests:
    """Every key below `limit`, in order, with its value. So two samples can be compared.

    `total` is the sum of a hash of every sentence or basket, sampled or not.
    """

    kind: Kind
    keys: Ints
    values: Ints
    limit: int = ALL_KEYS
    total: int = 0

    @classmethod
    def of_sentences(cls, block: TokenBlock) -> "Digests":
        """No sentence may be empty. Each is hashed by its pairs of neighbouring tokens."""
        sentences = block.sentences
        if not len(sentences):
            return NO_SENTENCES
        codes = word_hashes(block.words) >> np.uint64(64 - _TOKEN_BITS)
        tokens = codes.astype(np.uint16).take(sentences.ids)
        following = np.roll(tokens, -1)
        following[sentences.offsets[1:] - 1] = 1 << _TOKEN_BITS
        pairs = _pair_hashes().take(following << _TOKEN_BITS | tokens)
        hashes = mix(np.add.reduceat(pairs, sentences.offsets[:-1])) >> np.uint64(2)
        keys, counts = np.unique(hashes.astype(np.int64), return_counts=True)
        total = int(hashes.sum()) % ALL_KEYS
        return cls("counted", keys, counts, total=total).thinned(MOST_COUNTED)

    @classmethod
    def summed(cls, parts: Iterable["Digests"], most: int = MOST_COUNTED) -> "Digests":
        """The counted digests of all the parts together."""
        every = [NO_SENTENCES, *parts]
        limit = min(part.limit for part in every)
        every = [part.below(limit) for part in every]
        keys = np.concatenate([part.keys for part in every])
        order = np.argsort(keys, kind="stable")
        starts = run_starts(keys[order])
        counts = np.add.reduceat(np.concatenate([part.values for part in every])[order], starts)
        total = sum(part.total for part in every) % ALL_KEYS
        return cls("counted", keys[order][starts], counts, limit, total).thinned(most)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def is_sample(self) -> bool:
        return self.limit < ALL_KEYS

    def take(self, chosen: Bools | slice) -> "Digests":
        return dataclasses.replace(self, keys=self.keys[chosen], values=self.values[chosen])

    def below(self, limit: int) -> "Digests":
        part = self.take(slice(np.searchsorted(self.keys, limit)))
        return dataclasses.replace(part, limit=min(limit, self.limit))

    def thinned(self, most: int) -> "Digests":
        return self if len(self) <= most else self.below(int(self.keys[most]))

    def scatter(self, buckets: int) -> Iterator[tuple[int, "Digests"]]:
        """Parts by key, whose sum is the whole. The first has the total."""
        homes = self.keys % buckets
        for bucket in range(buckets):
            part = self.take(homes == bucket)
            if bucket == 0 or len(part):
                yield bucket, dataclasses.replace(part, total=self.total * (bucket == 0))

    def values_of(self, keys: Ints) -> Ints:
        """The value of each key, or 0 for one that is absent."""
        places = np.searchsorted(self.keys, keys)
        is_there = np.append(self.keys, -1)[places] == keys
        values: Ints = np.append(self.values, 0)[places] * is_there
        return values


NO_SENTENCES = Digests("counted", np.zeros(0, np.int64), np.zeros(0, np.int64))


@cache
def _pair_hashes() -> Hashes:
    return mix(np.arange(2 << 2 * _TOKEN_BITS))
