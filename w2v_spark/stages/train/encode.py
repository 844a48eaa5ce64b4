"""From tokens to cached cells of word ids, shuffled by their content."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np
from pyspark import RDD, AccumulatorParam, StorageLevel

from w2v_spark.core.arrays import Ints
from w2v_spark.core.plan.dealing import Block, Distinct, Placed
from w2v_spark.core.plan.schedule import Plan, blocks_for
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.errors import UserError
from w2v_spark.spark.jvm import exchange, fill_cache
from w2v_spark.stages.corpus.prepare import Corpus

# Buckets that one task numbers: tasks have a fixed cost, and buckets bound the memory.
BUCKETS_IN_TASK = 16


@dataclass(frozen=True, eq=False)
class Shards:
    """Partition `i` of `cells` is the plan's cell `i`. The fingerprint identifies the sentences."""

    cells: "RDD[Block]"
    fingerprint: str


class _ByBucket(AccumulatorParam[dict[int, int]]):
    """Keyed, so that a retried task counts once."""

    def zero(self, value: dict[int, int]) -> dict[int, int]:
        return {}

    def addInPlace(self, value1: dict[int, int], value2: dict[int, int]) -> dict[int, int]:
        value1.update(value2)
        return value1


def encode(corpus: Corpus, model_ids: Ints, plan: Plan, max_sentence_length: int) -> Shards:
    """`model_ids` has the model's id for each word of the corpus; they differ in an update."""
    blocks = corpus.blocks
    context = blocks.context
    shared_vocabulary = context.broadcast(corpus.vocabulary)
    shared_ids = context.broadcast(model_ids)
    fingerprints = context.accumulator(dict[int, int](), _ByBucket())
    buckets = blocks_for(plan.tokens)
    tasks = min(buckets, max(context.defaultParallelism, buckets // BUCKETS_IN_TASK))

    def to_buckets(block: TokenBlock) -> Iterator[tuple[int, int, tuple[int, Distinct]]]:
        ids = shared_vocabulary.value.ids_of(block.words)
        sentences = block.sentences.translate(ids).cut(max_sentence_length)
        # A lone token has no context.
        if len(trainable := np.flatnonzero(sentences.lengths > 1)):
            for bucket, piece in Distinct.of(sentences.take(trainable)).split(buckets):
                yield bucket % tasks, bucket // tasks, (bucket, piece)

    def to_cells(
        pieces: Iterable[tuple[int, Distinct]],
    ) -> Iterator[tuple[int, int, tuple[int, Placed]]]:
        for bucket, group in groupby(pieces, itemgetter(0)):
            distinct = Distinct.union(piece for _, piece in group)
            fingerprints.add({bucket: distinct.fingerprint()})
            for placed in distinct.placed(plan.seed):
                for cell, rank, piece in placed.deal(plan):
                    yield cell, rank, (rank, piece)

    def to_blocks(pieces: Iterable[tuple[int, Placed]]) -> Iterator[Block]:
        for rank, group in groupby(pieces, itemgetter(0)):
            yield Block.assemble(rank, (piece for _, piece in group), plan, shared_ids.value)

    bucketed = exchange(blocks.flatMap(to_buckets), tasks)
    dealt = exchange(bucketed.mapPartitions(to_cells), plan.cells + 1)
    cells = dealt.mapPartitions(to_blocks)
    fill_cache(cells, StorageLevel.MEMORY_AND_DISK)
    if not fingerprints.value:
        raise UserError(
            "There is nothing to train on: no row has two words of the vocabulary, and windows "
            "never cross a row's end. Put a sentence or a basket in each row, and check "
            "--tokenizer and --min-count."
        )
    return Shards(cells, f"{sum(fingerprints.value.values()) % 2**64:016x}")
