"""A vector for each row of text, or each array of tokens or items."""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import ArrayType, FloatType, StructField

from w2v_spark.model import Model
from w2v_spark.model.columns import vector_column
from w2v_spark.model.model import Pooling, embed_column
from w2v_spark.stages.bulk import with_computed


def embed(
    frame: DataFrame, text: Column, model: Model, pooling: Pooling = "mean", name: str = "vector"
) -> DataFrame:
    """The frame with a column of vectors, which is null in a row with no known word."""
    is_array = isinstance(frame.select(text).schema[0].dataType, ArrayType)
    # What the model cannot do is refused here, before any task starts.
    model.embed([] if is_array else "text", pooling)

    def vectors(model: Model, column: pa.Array) -> pa.Array:
        embedded = embed_column(model, column, pooling)
        return vector_column(embedded.vectors, embedded.known > 0)

    return with_computed(
        frame,
        text.cast("array<string>" if is_array else "string"),
        StructField(name, ArrayType(FloatType(), containsNull=False)),
        frame.sparkSession.sparkContext.broadcast(model.with_matrix("input")),
        vectors,
        model.dim,
    )
