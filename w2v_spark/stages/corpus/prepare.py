"""From a DataFrame to a tokenized and counted corpus."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame

from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.buffers import strings
from w2v_spark.core.text.phrases import Phrases
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.run.start import Previous
from w2v_spark.run.tokenizer import choose_tokenizer
from w2v_spark.spark.errors import plain_user_errors
from w2v_spark.stages.corpus.account import settle_account
from w2v_spark.stages.corpus.count import count_words
from w2v_spark.stages.corpus.phrases import join_phrases, learn_pass
from w2v_spark.stages.corpus.tokenize import CountedTokens, holds_arrays, tokenize
from w2v_spark.stages.read.source import plain_read_errors, text_column

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Corpus:
    """`blocks` reads from Spark's cache until `release`. `figures` is the account of the input."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer
    phrases: Phrases | None
    figures: dict[str, Any]
    _cached: "RDD[CountedTokens]"

    @property
    def blocks(self) -> "RDD[TokenBlock]":
        return self._cached.keys()

    def release(self) -> None:
        self._cached.unpersist()


def prepare_corpus(
    frame: DataFrame, settings: "Settings", previous: Previous | None = None
) -> Corpus:
    """Tokenize once, join phrases and count. An update keeps the earlier model's spelling."""
    texts = frame.select(text_column(frame, settings.text_column))
    tokenizer = choose_tokenizer(
        settings, holds_arrays(texts), previous.tokenizer if previous else None
    )
    blocks = tokenize(texts, tokenizer)
    phrases = previous.phrases if previous else None
    if phrases:
        blocks = join_phrases(blocks, phrases)
    with plain_user_errors(), plain_read_errors(), ExitStack() as on_failure:
        blocks = _cache(blocks, on_failure)
        with ExitStack() as superseded:
            if settings.phrase_passes and not previous:
                blocks, phrases = _with_phrases(blocks, tokenizer, settings, superseded)
                blocks = _cache(blocks, on_failure)
            known = previous.words if previous else None
            census = count_words(blocks, settings.min_count, settings.max_vocab, known)
        figures = settle_account(census, tokenizer, settings)
        on_failure.pop_all()
    figures["phrases"] = len(phrases.table) if phrases else 0
    return Corpus(census.vocabulary, tokenizer, phrases, figures, blocks)


def _with_phrases(
    blocks: "RDD[CountedTokens]", tokenizer: Tokenizer, settings: "Settings", caches: ExitStack
) -> tuple["RDD[CountedTokens]", Phrases]:
    connectors = strings(sorted(set(map(tokenizer.normalize, settings.phrase_connectors))))
    tables = []
    for number in range(1, settings.phrase_passes + 1):
        found = learn_pass(_cache(blocks, caches), number, connectors, settings)
        log.info("Phrase pass %d found %s phrases.", number, f"{len(found.table):,}")
        tables.append(found.table)
        blocks = join_phrases(blocks, found)
    return blocks, Phrases(pa.concat_tables(tables))


def _cache(blocks: "RDD[CountedTokens]", until: ExitStack) -> "RDD[CountedTokens]":
    until.callback(blocks.unpersist)
    return blocks.persist(StorageLevel.MEMORY_AND_DISK)
