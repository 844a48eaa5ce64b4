"""From a DataFrame to a tokenized and counted corpus."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame

from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.phrases import Phrases
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.errors import UserError
from w2v_spark.stages.count import count_words
from w2v_spark.stages.read import text_column
from w2v_spark.stages.tokenize import Accounted, holds_arrays, tokenize

if TYPE_CHECKING:
    from w2v_spark.settings import Settings


@dataclass(frozen=True, eq=False)
class Previous:
    """What an update keeps of the model that it starts from."""

    words: pa.Array
    tokenizer: Tokenizer
    phrases: Phrases | None


@dataclass(frozen=True, eq=False)
class Corpus:
    """`blocks` reads from Spark's cache until `release`. `figures` is the account of the input."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer
    phrases: Phrases | None
    figures: dict[str, Any]
    _cached: "RDD[Accounted]"

    @property
    def blocks(self) -> "RDD[TokenBlock]":
        return self._cached.keys()

    def release(self) -> None:
        self._cached.unpersist()


def prepare_corpus(
    frame: DataFrame, settings: "Settings", previous: Previous | None = None
) -> Corpus:
    texts = frame.select(text_column(frame, settings.text_column))
    tokenizer = Tokenizer("tokens" if holds_arrays(texts) else settings.tokenizer)
    tokenizer = previous.tokenizer if previous else tokenizer
    blocks = tokenize(texts, tokenizer).persist(StorageLevel.MEMORY_AND_DISK)
    known = previous.words if previous else None
    census = count_words(blocks, settings.min_count, settings.max_vocab, known)
    names = ("rows", "empty_rows", "tokens", "distinct_words")
    figures = {name: census.account[name] for name in names}
    figures["kept_tokens"] = int(census.vocabulary.counts.sum())
    if len(census.vocabulary) < 2:
        raise UserError(
            f"The input has {figures['tokens']:,} tokens, and the highest count is "
            f"{census.highest_count:,}. Lower --min-count."
        )
    return Corpus(census.vocabulary, tokenizer, None, figures, blocks)
