"""The tokenized corpus, kept for the jobs that count and encode it."""

from contextlib import ExitStack
from dataclasses import dataclass
from operator import itemgetter

from pyspark.sql import SparkSession

from w2v_spark.core.sentences import Sentences
from w2v_spark.core.vocabulary import Vocabulary, WordIndex
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.parcels import Kept, Parcels
from w2v_spark.spark.share import share
from w2v_spark.stages.corpus.tokenize import CountedTokens
from w2v_spark.storage.work import WorkFolder

# A counting task holds the distinct words of its bucket, so a large input gets more buckets.
_BYTES_FOR_A_BUCKET = 512 << 20


@dataclass(frozen=True, eq=False)
class Tokens:
    """`buckets` tasks share the counting."""

    spark: SparkSession
    kept: Kept[CountedTokens]
    buckets: int
    folder: WorkFolder | None

    @classmethod
    def keep(cls, blocks: Parcels[CountedTokens], folder: WorkFolder | None) -> "Tokens":
        spark = blocks.frame.sparkSession
        kept = blocks.numbered().keep(folder)
        return cls(
            spark, kept, max(task_slots(spark), kept.nbytes() // _BYTES_FOR_A_BUCKET), folder
        )

    @property
    def blocks(self) -> Parcels[CountedTokens]:
        return self.kept.select().map(itemgetter(1))

    def as_ids(self, vocabulary: Vocabulary, cleanup: ExitStack) -> Parcels[Sentences]:
        index = share(self.spark, WordIndex.of(vocabulary.words))
        cleanup.callback(index.release)
        blocks = self.blocks.map(itemgetter(0))
        return blocks.map(lambda block: block.sentences.translate(index.value.ids_of(block.words)))

    def release(self) -> None:
        self.kept.release()
