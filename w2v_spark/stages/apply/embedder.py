"""A model on the executors, for embedding: whole, or with its vectors left to a join."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import DataType

from w2v_spark.core.text.tokenizers import libraries_for
from w2v_spark.model import Model
from w2v_spark.model.embedding import Embedded, Pooling, Tokens, embed_column, pool
from w2v_spark.spark.joins import Fetched, ShardedRows
from w2v_spark.spark.parcels import Parcels
from w2v_spark.spark.share import Shared, share
from w2v_spark.stages.apply.bulk import BLOCK_NUMBERS, Block, with_computed
from w2v_spark.stages.sharded.model_rows import FetchedVectors, sharded_vectors
from w2v_spark.stages.sharded.room import joins_vectors, memory_of


@dataclass(frozen=True, eq=False)
class Embedder:
    """Where there are `vectors`, the shared model has none."""

    shared: Shared[Model]
    vectors: ShardedRows | None
    dim: int

    @classmethod
    def of(cls, spark: SparkSession, model: Model, is_stream: bool) -> "Embedder":
        """`model` is one that `with_matrix` gave."""
        memory, vectors = memory_of(spark, libraries_for(model.tokenizer.name)), None
        if joins_vectors(model, memory, is_stream):
            vectors, model = sharded_vectors(spark, model.input_rows), without_vectors(model)
        model = model.with_changes(items=None)
        travelling: Any = _WithFunction(model) if model.tokenizer_function else model
        return cls(share(spark, travelling), vectors, model.dim)

    def with_column(
        self,
        frame: DataFrame,
        source: Column,
        pooling: Pooling,
        kind: DataType,
        column_of: Callable[[Embedded], pa.Array],
    ) -> DataFrame:
        """The frame with the column `COMPUTED`, which is made of each block's embedded `source`."""
        shared, vectors, dim = self.shared, self.vectors, self.dim

        def embed(block: Block) -> Block:
            return block[0], column_of(embed_column(shared.value, block[1], pooling))

        def tokenize(block: Block) -> tuple[list[pa.Array], Tokens]:
            return block[0], Tokens.of(shared.value, block[1])

        def finish(joined: tuple[tuple[list[pa.Array], Tokens], Fetched]) -> Block:
            (kept, tokens), fetched = joined
            return kept, column_of(
                pool(shared.value, tokens, FetchedVectors(fetched, dim), pooling)
            )

        def compute(blocks: Parcels[Block]) -> Parcels[Block]:
            if vectors is None:
                return blocks.map(embed)
            pieces = blocks.map(tokenize)
            return vectors.join(pieces, lambda it: it[1].rows[it[1].rows >= 0]).map(finish)

        tasks = vectors.shards if vectors else 0
        return with_computed(frame, source, kind, compute, BLOCK_NUMBERS // dim, tasks)


def without_vectors(model: Model) -> Model:
    return model.with_changes(vectors=np.zeros((0, model.dim), np.float32))


@dataclass(frozen=True)
class _WithFunction:
    """Unpickles as the model, with the function that splits its text, which a pickle leaves out."""

    model: Model

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_function, (self.model, cloudpickle.dumps(self.model.tokenizer_function))


def _with_function(model: Model, function: bytes) -> Model:
    return model.with_changes(tokenizer_function=pickle.loads(function))
