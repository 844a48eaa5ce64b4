"""The columns that Spark ML's `transform` adds. Executors may be unable to import `ml`."""

import numpy as np
import pyarrow as pa
from pyspark.sql.types import ArrayType, FloatType, StringType, StructType

from w2v_spark.model.columns import vector_column
from w2v_spark.model.embedding import Embedded

BOTH = StructType().add("mean", ArrayType(FloatType())).add("composed", ArrayType(StringType()))


def means(embedded: Embedded) -> pa.Array:
    # As in MLlib, an unknown token counts as a zero vector.
    vectors = embedded.vectors * (embedded.known / np.maximum(embedded.tokens, 1))[:, None]
    return vector_column(vectors).cast(pa.list_(pa.float32()))


def composed(embedded: Embedded) -> pa.Array:
    return embedded.composed.cast(pa.list_(pa.string()))


def both(embedded: Embedded) -> pa.Array:
    return pa.StructArray.from_arrays([means(embedded), composed(embedded)], BOTH.names)
