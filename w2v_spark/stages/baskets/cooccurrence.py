"""The co-occurrence baseline on Spark. Each task counts and ranks its share of the catalogue."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.baselines import basket_weights, rank_by_cooccurrence
from w2v_spark.core.ranking import best_keys, unpack
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.text.buffers import places_in, strings
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.spark.jvm import exchange
from w2v_spark.stages.corpus.tokenize import CountedTokens, tokenize

# About the most order lines that a task holds.
TASK_LINES = 20_000_000
MOST_TASKS = 4096


def rank_by_counting(
    training: DataFrame, words: list[str], queries: Sentences, k: int
) -> tuple[Ints, Ints]:
    """The number of training baskets that hold each word, and each query's best `k` words."""
    context, size = training.sparkSession.sparkContext, len(words)
    with ExitStack() as cleanup:
        catalogue = context.broadcast(strings(words))
        cleanup.callback(catalogue.destroy)

        def to_ids(accounted: CountedTokens) -> Sentences:
            block, _ = accounted
            return block.sentences.translate(places_in(block.words, catalogue.value))

        def tally(baskets: Sentences) -> Floats:
            lengths = baskets.lengths
            weights = (np.ones(len(baskets)), basket_weights(baskets), lengths)
            return np.array([np.bincount(baskets.ids, w.repeat(lengths), size) for w in weights])

        sets = training.select(sql.array_distinct("items"))
        blocks = tokenize(sets, Tokenizer("tokens")).map(to_ids)
        cleanup.callback(blocks.persist(StorageLevel.MEMORY_AND_DISK).unpersist)
        counts, masses, pairs = blocks.map(tally).treeReduce(np.add)

        # A basket goes to every task that owns one of its items, so at worst once for each.
        tasks = context.defaultParallelism
        if counts.sum() > TASK_LINES:
            tasks = min(MOST_TASKS, max(tasks, int(pairs.sum() // TASK_LINES)))
        asked = context.broadcast((queries, masses))
        cleanup.callback(asked.destroy)

        def deal(baskets: Sentences) -> Iterator[tuple[int, int, Sentences]]:
            owners, holders = baskets.ids % tasks, baskets.sentence_of_token
            for task in np.unique(owners).tolist():
                yield task, 0, baskets.take(np.unique(holders[owners == task]))

        def rank(task: int, parts: Iterable[Sentences]) -> Iterator[Ints]:
            baskets = Sentences.concatenate([Sentences.from_lists([]), *parts])
            yield rank_by_cooccurrence(baskets, *asked.value, np.arange(task, size, tasks), k)

        ranked = exchange(blocks.flatMap(deal), tasks).mapPartitionsWithIndex(rank)
        keys = ranked.treeReduce(lambda one, other: best_keys(np.hstack([one, other]), k))
    return counts.astype(np.int64), unpack(keys)[0]
