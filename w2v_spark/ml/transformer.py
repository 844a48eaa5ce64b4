"""The fitted Model of `pyspark.ml`, around one of ours."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import Broadcast, SparkContext
from pyspark.ml import Model as FittedStage
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import Vector
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame, SparkSession, functions
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.types import ArrayType, StringType

from w2v_spark.core.text.buffers import strings
from w2v_spark.errors import UserError
from w2v_spark.ml.params import Word2VecParams
from w2v_spark.ml.persistence import ModelReader, ModelWriter
from w2v_spark.model import Model
from w2v_spark.model.columns import vector_column
from w2v_spark.model.model import embed_column
from w2v_spark.stages.apply.bulk import BLOCK_NUMBERS, from_blocks


class Word2VecModel(FittedStage, Word2VecParams, MLReadable["Word2VecModel"], MLWritable):
    """Gives each row the mean of its tokens' vectors. `model` is the `w2v_spark.Model`."""

    # Saved pipelines name the class by this path.
    __module__ = "w2v_spark.ml"

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self._setDefault(vectorSize=model.dim)
        # `copy` is shallow, so every copy of this stage uses the same broadcast.
        self._broadcasts: dict[str, Broadcast[Model]] = {}

    def __repr__(self) -> str:
        size = f"numWords={len(self.model)}, vectorSize={self.model.dim}"
        return f"Word2VecModel: uid={self.uid}, {size}"

    def getVectors(self) -> DataFrame:
        """A row for each word, with the columns `word` and `vector`."""
        spark, step = SparkSession.active(), max(1, BLOCK_NUMBERS // self.model.dim)

        def block(model: Model, start: int) -> pa.RecordBatch:
            words = strings(model.words[start : start + step]).cast(pa.string())
            vectors = vector_column(model.vectors[start : start + step])
            return pa.RecordBatch.from_pydict({"word": words, "vector": vectors})

        size = len(self.model)
        blocks = spark.range(0, size, step, -(-size // step))
        schema = "word string, vector array<float>"
        rows = from_blocks(self._shared(spark.sparkContext), blocks, block, schema)
        return rows.withColumn("vector", array_to_vector(rows["vector"]))

    def findSynonyms(self, word: str | Vector | Iterable[float], num: int) -> DataFrame:
        """`findSynonymsArray` as the columns `word` and `similarity`."""
        synonyms = self.findSynonymsArray(word, num)
        return SparkSession.active().createDataFrame(synonyms, "word string, similarity double")

    def findSynonymsArray(
        self, word: str | Vector | Iterable[float], num: int
    ) -> list[tuple[str, float]]:
        """The `num` words of highest cosine to a vector, or to a word apart from itself."""
        query: Any = word.toArray() if isinstance(word, Vector) else word
        return [(near, score) for near, score in self.model.most_similar(query, k=num)]

    def write(self) -> MLWriter:
        return ModelWriter(self, self.model)

    @classmethod
    def read(cls) -> MLReader["Word2VecModel"]:
        return ModelReader(cls)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        tokens, name = input_column(self, dataset), self.getOutputCol()
        if name in dataset.columns:
            raise UserError(f"There is already a column '{name}'. Set another outputCol.")
        shared = self._shared(dataset.sparkSession.sparkContext)

        def means(column: pa.Array) -> pa.Array:
            vectors, known, total = embed_column(shared.value, column, "mean")
            # As in MLlib, an unknown token counts as a zero vector.
            vectors *= (known / np.maximum(total, 1))[:, None]
            return vector_column(vectors).cast(pa.list_(pa.float32()))

        # A function of one column, unlike `mapInArrow`, leaves the others and their lineage alone.
        declare: Any = getattr(functions, "arrow_udf", None)
        if declare:
            # The lambda hides the type hints, from which Spark would infer another kind.
            embed = declare(lambda column: means(column), "array<float>")
        else:
            declare = pandas_udf
            embed = declare(lambda series: means(pa.array(series)).to_pandas(), "array<float>")
        size = {"ml_attr": {"num_attrs": self.model.dim}}
        return dataset.select("*", array_to_vector(embed(tokens)).alias(name, metadata=size))

    def _shared(self, context: SparkContext) -> "Broadcast[Model]":
        if context.applicationId not in self._broadcasts:
            shared = context.broadcast(self.model.with_matrix("input"))
            self._broadcasts[context.applicationId] = shared
        return self._broadcasts[context.applicationId]


def input_column(stage: Word2VecParams, dataset: DataFrame) -> Column:
    if not stage.isDefined("inputCol"):
        raise UserError("Set inputCol to the column of token arrays.")
    column = dataset[stage.getInputCol()]
    found = dataset.select(column).schema[0].dataType
    if not isinstance(found.elementType if isinstance(found, ArrayType) else found, StringType):
        raise UserError(
            f"The inputCol '{stage.getInputCol()}' is {found.simpleString()}. "
            "Cast it to array<string>, or to string for raw text."
        )
    return column
