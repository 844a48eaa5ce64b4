"""The model that MLlib gives where there is nothing to learn: words with small random vectors."""

import logging

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import ArrayType, StringType

from w2v_spark.core.text.buffers import to_arrow
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import NothingToLearnError
from w2v_spark.model import Model
from w2v_spark.model.manifest import Manifest
from w2v_spark.settings import Settings
from w2v_spark.spark.probe import probe_workers
from w2v_spark.stages.apply.bulk import BLOCK_NUMBERS, COMPUTED, Block, lists_of, with_computed

log = logging.getLogger(__name__)


def untrained_model(texts: DataFrame, settings: Settings, reason: str) -> Model:
    """A vector for each word that is frequent enough in the column `text`."""
    spark, is_array = texts.sparkSession, isinstance(texts.schema[0].dataType, ArrayType)
    tokenizer = Tokenizer("tokens") if is_array else Tokenizer()

    def tokenize(rows: Block) -> Block:
        block = tokenizer.tokenize_rows(rows[1])
        tokens = block.words.take(to_arrow(block.sentences.ids)).cast(pa.string())
        return rows[0], lists_of(block.sentences.lengths, tokens)

    probe_workers(spark, trains=False)
    kind = ArrayType(StringType())
    tokens = with_computed(
        texts, texts["text"], kind, lambda rows: rows.map(tokenize), BLOCK_NUMBERS
    )
    counted = tokens.select(sql.explode(COMPUTED).alias("word")).groupBy("word").count()
    rows = counted.where(counted["count"] >= settings.min_count).collect()
    kept = sorted((-count, word) for word, count in rows)[: settings.max_vocab]
    if not kept:
        raise NothingToLearnError(
            f"No word reaches minCount {settings.min_count}. Lower minCount, or check inputCol."
        )
    log.warning("The vectors are random, since %s.", reason)
    random = np.random.default_rng(settings.seed)
    return Model(
        words=[word for _, word in kept],
        counts=np.array([-count for count, _ in kept]),
        vectors=(random.random((len(kept), settings.dim), np.float32) - 0.5) / settings.dim,
        manifest=Manifest(tokenizer=tokenizer.to_json()).to_json(),
    )
