"""What the jobs that apply a model share: computing columns and rows, a block at a time."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import DataType, StructField, StructType

from w2v_spark.core.arrays import Ints, offsets_of
from w2v_spark.core.text.buffers import to_arrow, to_numpy
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.spark.share import Shared, share

T = TypeVar("T")

# The most numbers that a block of results may hold.
BLOCK_NUMBERS = 1 << 21
COMPUTED = "_w2v_computed"


def share_model(spark: SparkSession, model: Model) -> Shared[Model]:
    """Send the model with any function that splits its text, which its own pickle leaves out."""
    # The tables serve only updates and recommending.
    model = model.with_changes(tables={})
    travelling: Any = _WithFunction(model) if model.tokenizer_function else model
    return share(spark, travelling)


@dataclass(frozen=True)
class _WithFunction:
    """Unpickles as the model."""

    model: Model

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_function, (self.model, cloudpickle.dumps(self.model.tokenizer_function))


def _with_function(model: Model, function: bytes) -> Model:
    return model.with_changes(tokenizer_function=pickle.loads(function))


def check_free(frame: DataFrame, names: Iterable[str], remedy: str = "Rename or drop it") -> None:
    """Refuse a frame that has one of the columns that a job adds."""
    present = set(map(str.lower, frame.columns))
    if taken := [name for name in names if name.lower() in present]:
        raise UserError(f"The input already has a column '{taken[0]}'. {remedy}.")


def with_computed(
    frame: DataFrame,
    source: Column,
    kind: DataType,
    shared: Shared[T],
    compute: Callable[[T, pa.Array], pa.Array],
    numbers_a_row: int,
) -> DataFrame:
    """The frame with the column `COMPUTED`, which is `compute(shared.value, source)`."""
    step = max(1, BLOCK_NUMBERS // numbers_a_row)
    # `mapInArrow` cannot find a column whose name holds a dot, so they go by number.
    names = [f"c{number}" for number in range(len(frame.columns) + 1)]

    def extend(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for start in range(0, len(batch), step):
                *kept, values = batch.slice(start, step).columns
                yield pa.RecordBatch.from_arrays([*kept, compute(shared.value, values)], names)

    numbered = frame.select("*", source).toDF(*names)
    schema = StructType([*numbered.schema.fields[:-1], StructField(names[-1], kind)])
    return numbered.mapInArrow(extend, schema).toDF(*frame.columns, COMPUTED)


def from_blocks(
    shared: Shared[T],
    blocks: DataFrame,
    compute: Callable[[T, int], pa.RecordBatch],
    schema: Any,
) -> DataFrame:
    """The rows of `compute(shared.value, start)` for each `start` in a `spark.range`."""

    def rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for start in to_numpy(batch.column(0)).tolist():
                yield compute(shared.value, start)

    return blocks.mapInArrow(rows, schema)


def lists_of(lengths: Ints, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(to_arrow(offsets_of(lengths).astype(np.int32)), values)
