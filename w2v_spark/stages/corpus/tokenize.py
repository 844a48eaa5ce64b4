"""From a column of text or of token arrays to blocks of tokens."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame, functions
from pyspark.sql.types import ArrayType

from w2v_spark.core.text.batching import bounded_batches
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.spark.jvm import arrow_batches

if TYPE_CHECKING:
    pass

MAX_ROW_BYTES = 2**29

# The account travels with its block, so a retried task cannot count twice.
CountedTokens = tuple[TokenBlock, Counter[str]]


def holds_arrays(texts: DataFrame) -> bool:
    return isinstance(texts.schema[0].dataType, ArrayType)


def tokenize(texts: DataFrame, tokenizer: Tokenizer) -> "RDD[CountedTokens]":
    """Blocks of about a million tokens from a frame of one column."""
    separator = tokenizer.delimiter if tokenizer.name == "delimiter" else " "

    def tokenize_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[CountedTokens]:
        columns = (batch.column(0) for batch in batches)
        for column, continues_row in bounded_batches(columns, separator):
            block, account = tokenizer.tokenize_corpus(column)
            if continues_row:
                account["rows"] = account["empty_rows"] = 0
            yield block, account

    return _as_bytes(texts.toDF("text")).mapPartitions(tokenize_partition)


def _as_bytes(texts: DataFrame) -> "RDD[pa.RecordBatch]":
    """Spark's strings may be invalid UTF-8, and Arrow's may not."""
    if holds_arrays(texts):
        column = texts["text"].cast("array<string>").cast("array<binary>")
        return arrow_batches(texts.select(column), pa.schema({"text": pa.list_(pa.binary())}))
    column = texts["text"].cast("binary")
    refusal = functions.raise_error(
        f"{UserError.__module__}.{UserError.__name__}: A row of the input is longer than the "
        f"limit of {MAX_ROW_BYTES >> 20} MiB. Break it into lines, for example with `fold -s`.\n"
    )
    column = functions.when(functions.length(column) > MAX_ROW_BYTES, refusal).otherwise(column)
    return arrow_batches(texts.select(column), pa.schema({"text": pa.binary()}))
