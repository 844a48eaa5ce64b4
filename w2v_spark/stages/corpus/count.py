"""Counting words, in one job. Only those that are kept reach the driver."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark import RDD

from w2v_spark.core.text.buffers import places_in, strings
from w2v_spark.core.text.tallies import Tally, running_sums
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.spark.jvm import exchange
from w2v_spark.stages.corpus.tokenize import CountedTokens


@dataclass(frozen=True)
class WordCounts:
    """The words kept, and figures on all of them."""

    vocabulary: Vocabulary
    account: Counter[str]
    highest_count: int


def count_words(
    blocks: "RDD[CountedTokens]", min_count: int, limit: int | None, known: pa.Array | None = None
) -> WordCounts:
    """The `limit` commonest words seen `min_count` times, and every known word that occurs."""
    known = strings([]) if known is None else known.cast(pa.large_string())
    buckets = bucket_count(blocks)
    shared_known = blocks.context.broadcast(known)

    def count_partition(
        items: Iterable[CountedTokens],
    ) -> Iterator[tuple[int, int, Tally | Counter[str]]]:
        total: Counter[str] = Counter()

        def tallies() -> Iterator[Tally]:
            for block, account in items:
                total.update(account, sentences=len(block.sentences))
                yield Tally(block.words, block.counts()).at_least(1)

        for tally in running_sums(tallies()):
            yield from ((bucket, 0, part) for bucket, part in tally.scatter(buckets))
        yield 0, 0, total

    def select(
        arrivals: Iterable[Tally | Counter[str]],
    ) -> Iterator[tuple[Tally, Counter[str], int]]:
        total: Counter[str] = Counter()

        def tallies() -> Iterator[Tally]:
            yield Tally(strings([]), np.zeros(0, np.int64))
            for arrival in arrivals:
                if isinstance(arrival, Tally):
                    yield arrival
                else:
                    total.update(arrival)

        (words,) = running_sums(tallies(), max_keys=None)
        total.update(tokens=int(words.counts.sum()), distinct_words=len(words))
        kept = _choose(words, min_count, limit, shared_known.value)
        yield kept, total, int(words.counts.max(initial=0))

    counted = exchange(blocks.mapPartitions(count_partition), buckets)
    kept, accounts, highest = zip(*counted.mapPartitions(select).collect(), strict=True)
    shared_known.destroy()
    words = _choose(Tally.concatenate(kept), min_count, limit, known)
    return WordCounts(Vocabulary.ranked(words.to_table()), sum(accounts, Counter()), max(highest))


def bucket_count(blocks: "RDD[CountedTokens]") -> int:
    """Enough to use every core, and for a bucket to stay small as the corpus grows."""
    partitions = blocks.getNumPartitions()
    return max(1, min(partitions, blocks.context.defaultParallelism), partitions // 4)


def _choose(words: Tally, min_count: int, limit: int | None, known: pa.Array) -> Tally:
    is_known = places_in(words.keys, known) >= 0
    others = words.take(np.flatnonzero(~is_known)).at_least(min_count).top(limit)
    return Tally.concatenate([words.take(np.flatnonzero(is_known)), others])
