"""From a column of text or of token arrays to blocks of tokens."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame, functions
from pyspark.sql.types import ArrayType

from w2v_spark import storage
from w2v_spark.core.text import chinese
from w2v_spark.core.text.batching import bounded_batches
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.stages.jvm import arrow_batches

if TYPE_CHECKING:
    from w2v_spark.settings.reading import TextSettings

MAX_ROW_BYTES = 2**29

# The account travels with its block, so a retried task cannot count twice.
Accounted = tuple[TokenBlock, Counter[str]]


def holds_arrays(texts: DataFrame) -> bool:
    return isinstance(texts.schema[0].dataType, ArrayType)


def choose_tokenizer(
    settings: "TextSettings", for_arrays: bool, earlier: Tokenizer | None = None
) -> Tokenizer:
    """The earlier model's tokenizer if there is one, else the one that the settings describe."""
    choice: Any = settings.tokenizer
    function = choice if callable(choice) and not for_arrays else None
    if earlier:
        return dataclasses.replace(earlier, function=function)
    name = "tokens" if for_arrays else "function" if function else choice
    if name == "chinese":
        chinese.libraries()
    entries = _read_list(settings.user_dictionary, "--user-dictionary")
    return Tokenizer(
        name,
        lowercase=settings.lowercase,
        delimiter=settings.delimiter.replace("\\t", "\t"),
        split_sentences=settings.split_sentences,
        stop_words=_read_list(settings.stop_words, "--stop-words"),
        # jieba's own dictionaries go on with a frequency and a part of speech.
        user_words=tuple(entry.split()[0] for entry in entries),
        function=function,
        function_name=function and getattr(function, "__qualname__", type(function).__name__),
    )


def tokenize(texts: DataFrame, tokenizer: Tokenizer) -> "RDD[Accounted]":
    """Blocks of about a million tokens from a frame of one column."""
    separator = tokenizer.delimiter if tokenizer.name == "delimiter" else " "

    def tokenize_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[Accounted]:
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


def _read_list(path: str | None, flag: str) -> tuple[str, ...]:
    if path is None:
        return ()
    try:
        lines = storage.read_bytes(path).decode("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        problem = storage.redact(f"Cannot read {flag} {path}: {error}")
        raise UserError(f"{problem}. Give a UTF-8 file with one word a line.") from None
    return tuple(sorted({line.strip() for line in lines} - {""}))
