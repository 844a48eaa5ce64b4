"""A vector for each row of text, or each array of tokens or items."""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import ArrayType

from w2v_spark.core.text.buffers import to_arrow
from w2v_spark.model import Model
from w2v_spark.model.columns import VECTOR, vector_column
from w2v_spark.model.embedding import Embedded, Pooling
from w2v_spark.stages.apply.bulk import COMPUTED, check_free
from w2v_spark.stages.apply.embedder import Embedder, without_vectors
from w2v_spark.stages.read.columns import quoted

_COMPOSED = "composed_words"
_WORDS = pa.list_(pa.string())
_ROW = pa.struct(
    {
        "vector": VECTOR,
        "tokens": pa.int64(),
        "known": pa.int64(),
        "composed": _WORDS,
        "unreadable": pa.int8(),
    }
)


def with_vectors(
    frame: DataFrame,
    text: Column,
    model: Model,
    pooling: Pooling,
    name: str,
    observation: Observation | None,
) -> DataFrame:
    """The frame with a column of vectors, which is null in a row with no known word."""
    is_array = isinstance(frame.select(text).schema[0].dataType, ArrayType)
    composes = model.subwords is not None
    check_free(frame, [name], "Choose another --output-column")
    check_free(frame, [_COMPOSED] * composes)
    # What the model cannot do is refused here, before any task starts.
    without_vectors(model).embed([] if is_array else "", pooling)

    source = text.cast("array<string>" if is_array else "string")
    embedder = Embedder.of(frame.sparkSession, model, frame.isStreaming)
    rows = embedder.with_column(frame, source, pooling, from_arrow_type(_ROW), _as_rows)
    found = sql.col(COMPUTED)
    if observation is not None:
        composed = sql.size(found["composed"])
        rows = rows.observe(
            observation,
            sql.count(sql.lit(1)).alias("rows"),
            sql.count_if(found["known"] == 0).alias("null_vectors"),
            _total(found["tokens"]).alias("tokens"),
            _total(found["known"] - composed).alias("known_tokens"),
            _total(composed).alias("composed_tokens"),
            (_total(found["unreadable"]) > 0).alias("unreadable_text"),
        )
    added = [found["vector"].alias(name), *[found["composed"].alias(_COMPOSED)] * composes]
    return rows.select("*", *added).drop(COMPUTED)


def as_features(rows: DataFrame, name: str, dim: int) -> DataFrame:
    """Spark ML's estimators take only its own type of vector, and no null."""
    from pyspark.ml.functions import array_to_vector

    filled = sql.coalesce(rows[quoted(name)], sql.array_repeat(sql.lit(0).cast("float"), dim))
    sized = {"ml_attr": {"num_attrs": dim}}
    return rows.withColumn(name, array_to_vector(filled).alias(name, metadata=sized))


def _total(counts: Column) -> Column:
    return sql.coalesce(sql.sum(counts), sql.lit(0))


def _as_rows(embedded: Embedded) -> pa.Array:
    parts = [
        vector_column(embedded.vectors, embedded.known > 0),
        to_arrow(embedded.tokens.astype(np.int64)),
        to_arrow(embedded.known.astype(np.int64)),
        embedded.composed.cast(_WORDS),
        to_arrow(np.full(len(embedded.known), embedded.is_garbled, np.int8)),
    ]
    return pa.StructArray.from_arrays(parts, fields=list(_ROW))
