"""A vector for each row of text, or each array of tokens or items."""

import logging
from collections import Counter

import pyarrow as pa
from pyspark.accumulators import Accumulator, AddingAccumulatorParam
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import ArrayType, FloatType, StructField

from w2v_spark.core.text.buffers import to_bytes
from w2v_spark.core.text.tokenizers import holds_lists
from w2v_spark.model import Model
from w2v_spark.model.columns import vector_column
from w2v_spark.model.model import Embedded, Pooling, embed_column
from w2v_spark.stages.apply.bulk import with_computed

log = logging.getLogger(__name__)


def new_tally(spark: SparkSession) -> "Accumulator[Counter[str]]":
    return spark.sparkContext.accumulator(Counter(), AddingAccumulatorParam(Counter()))


def embed(
    frame: DataFrame,
    text: Column,
    model: Model,
    pooling: Pooling = "mean",
    name: str = "vector",
    tally: "Accumulator[Counter[str]] | None" = None,
) -> DataFrame:
    """The frame with a column of vectors, which is null in a row with no known word."""
    is_array = isinstance(frame.select(text).schema[0].dataType, ArrayType)
    # What the model cannot do is refused here, before any task starts.
    model.embed([] if is_array else "text", pooling)

    def vectors(model: Model, column: pa.Array) -> pa.Array:
        embedded = embed_column(model, column, pooling)
        if tally is not None:
            tally.add(_figures(column, embedded))
        return vector_column(embedded.vectors, embedded.known > 0)

    return with_computed(
        frame,
        text.cast("array<string>" if is_array else "string"),
        StructField(name, ArrayType(FloatType(), containsNull=False)),
        frame.sparkSession.sparkContext.broadcast(model.with_matrix("input")),
        vectors,
        model.dim,
    )


def log_tally(figures: Counter[str]) -> None:
    known = figures["known"] / max(figures["tokens"], 1)
    log.info(
        "Embedded %s rows; the model knows %.1f%% of their tokens",
        f"{figures['rows']:,}",
        100 * known,
    )
    if figures["null"]:
        log.warning("Rows with no known word, whose vector is null: %s", f"{figures['null']:,}")
    if figures["unreadable"]:
        log.warning("Some of the text is not UTF-8, and its words were lost. Check --encoding.")


def _figures(column: pa.Array, embedded: Embedded) -> Counter[str]:
    content = to_bytes(column.flatten() if holds_lists(column) else column)[0]
    return Counter(
        rows=len(column),
        null=int((embedded.known == 0).sum()),
        tokens=int(embedded.tokens.sum()),
        known=int(embedded.known.sum()),
        unreadable=int("\ufffd" in content.tobytes().decode(errors="replace")),
    )
