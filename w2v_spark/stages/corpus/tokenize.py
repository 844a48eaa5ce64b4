"""From a column of text or of token arrays to blocks of tokens."""

from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, functions
from pyspark.sql.types import ArrayType

from w2v_spark.core.text.batching import bounded_batches
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.markup import count_markup
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.spark.parcels import Parcels

MAX_ROW_BYTES = 256 << 20

# A block of tokens and the account of its rows, together so that a retried task counts once.
CountedTokens = tuple[TokenBlock, Counter[str]]


def holds_arrays(texts: DataFrame) -> bool:
    return isinstance(texts.schema[0].dataType, ArrayType)


def tokenize(texts: DataFrame, tokenizer: Tokenizer) -> Parcels[CountedTokens]:
    """Blocks of about a million tokens from a frame of one column."""
    separator = tokenizer.delimiter if tokenizer.name == "delimiter" else " "

    def tokenize_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[CountedTokens]:
        columns = (batch.column(0) for batch in batches)
        for column, continues_row in bounded_batches(columns, separator):
            block, account = tokenizer.tokenize_corpus(column)
            account.update(count_markup(column))
            if continues_row:
                account["rows"] = account["empty_rows"] = 0
            yield block, account

    return Parcels.of(_as_bytes(texts.toDF("text"))).then(tokenize_partition)


def row_too_long() -> str:
    return (
        f"A row of the input is longer than the limit of {MAX_ROW_BYTES >> 20} MiB, or than the "
        "JVM's heap can hold. Break it into lines, for example with `fold -s`."
    )


def _as_bytes(texts: DataFrame) -> DataFrame:
    """Spark's strings may be invalid UTF-8, and Arrow's may not."""
    if holds_arrays(texts):
        return texts.select(texts["text"].cast("array<string>").cast("array<binary>").alias("text"))
    refusal = functions.raise_error(
        f"{UserError.__module__}.{UserError.__name__}: {row_too_long()}\n"
    )
    is_long = functions.octet_length(texts["text"]) > MAX_ROW_BYTES
    column = functions.when(is_long, refusal).otherwise(texts["text"].cast("binary"))
    return texts.select(column.alias("text"))
