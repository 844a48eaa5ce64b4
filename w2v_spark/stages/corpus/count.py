"""Counting words, in one job. Only those that are kept, and a few more, reach the driver."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from w2v_spark.core.text.buffers import places_in, strings
from w2v_spark.core.text.tallies import Tally, running_sums
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.spark.share import share
from w2v_spark.stages.corpus.tokenize import CountedTokens
from w2v_spark.stages.corpus.tokens import Tokens


@dataclass(frozen=True)
class WordCounts:
    """The words kept, the commonest of the others, and figures on all of them."""

    vocabulary: Vocabulary
    rare: Vocabulary
    account: Counter[str]
    highest_count: int


def count_words(
    tokens: Tokens,
    min_count: int,
    limit: int | None,
    known: pa.Array | None = None,
    most_rare: int = 0,
) -> WordCounts:
    """The `limit` commonest words seen `min_count` times, and every known word that occurs."""
    known = strings([]) if known is None else known.cast(pa.large_string())
    buckets = tokens.buckets
    # Hashing spreads words so evenly that no bucket has more of the commonest than this.
    rare_in_bucket = min(most_rare, 2 * most_rare // buckets + 1000)
    shared_known = share(tokens.spark, known)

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
        chosen = _choose(words, min_count, limit, shared_known.value, rare_in_bucket)
        yield Tally.concatenate(chosen), total, int(words.counts.max(initial=0))

    counted = tokens.blocks.then(count_partition).exchange(buckets).then(select).collect()
    shared_known.release()
    # Spark runs no task at all where it knows that the input is empty.
    nothing = Tally(strings([]), np.zeros(0, np.int64)), Counter[str](), 0
    chosen, accounts, highest = zip(nothing, *counted, strict=True)
    kept, rare = _choose(Tally.concatenate(chosen), min_count, limit, known, most_rare)
    vocabularies = Vocabulary.ranked(kept.to_table()), Vocabulary.ranked(rare.to_table())
    return WordCounts(*vocabularies, sum(accounts, Counter()), max(highest))


def _choose(
    words: Tally, min_count: int, limit: int | None, known: pa.Array, most_rare: int
) -> tuple[Tally, Tally]:
    """The words to keep, and the commonest of the others."""
    is_known = places_in(words.keys, known) >= 0
    is_kept = ~is_known & (words.counts >= min_count)
    if limit is not None:
        is_kept = words.is_top(limit, among=is_kept)
    is_rare = words.is_top(most_rare, among=~is_kept & ~is_known)
    return words.take(np.flatnonzero(is_kept | is_known)), words.take(np.flatnonzero(is_rare))
