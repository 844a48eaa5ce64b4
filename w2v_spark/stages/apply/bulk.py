"""What the jobs that apply a model share: sending it to the workers, and writing the result."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import Broadcast
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import StructField, StructType

from w2v_spark.core.text.buffers import places_in, strings, to_numpy
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.spark.hadoop import hadoop_storage, spark_path
from w2v_spark.storage.outputs import check_apart
from w2v_spark.storage.tables import replacing_table

T = TypeVar("T")

# The most numbers that a block of results may hold.
BLOCK_NUMBERS = 1 << 21


def with_computed(
    frame: DataFrame,
    source: Column,
    added: StructField,
    shared: "Broadcast[T]",
    compute: Callable[[T, pa.Array], pa.Array],
    numbers_a_row: int,
) -> DataFrame:
    """The frame with one more column: `compute(shared.value, source)`, a block of rows at a time.

    A worker keeps a broadcast between tasks, so it loads the value once.
    """
    if added.name.lower() in map(str.lower, frame.columns):
        raise UserError(
            f"The input already has a column '{added.name}'. Choose another --output-column."
        )
    step = max(1, BLOCK_NUMBERS // numbers_a_row)
    # `mapInArrow` cannot find a column whose name holds a dot, so they go by number.
    names = [f"c{number}" for number in range(len(frame.columns) + 1)]

    def extend(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for start in range(0, len(batch), step):
                *kept, values = batch.slice(start, step).columns
                yield pa.RecordBatch.from_arrays([*kept, compute(shared.value, values)], names)

    numbered = frame.select("*", source).toDF(*names)
    schema = StructType([*numbered.schema.fields[:-1], StructField(names[-1], added.dataType)])
    return numbered.mapInArrow(extend, schema).toDF(*frame.columns, added.name)


def from_blocks(
    shared: "Broadcast[T]",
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


def labels_of(model: Model) -> pa.RecordBatch:
    """`word` and the model's descriptive columns, a row for each id."""
    words = strings(model.words)
    columns = {"word": words.cast(pa.string())}
    if model.items is not None:
        rows = places_in(words, model.items["word"].cast(words.type).combine_chunks())
        described = model.items.drop_columns("word").take(pa.array(rows, mask=rows < 0))
        for name, column in zip(described.column_names, described.columns, strict=True):
            plain = pa.string() if pa.types.is_large_string(column.type) else column.type
            columns[name] = column.cast(plain).combine_chunks()
    return pa.RecordBatch.from_pydict(columns)


def write_table(frame: DataFrame, output: str) -> None:
    """Write Parquet where `check_table_output` allowed. A failure leaves the old table."""
    with hadoop_storage(frame.sparkSession):
        # A catalog table's files are known only now.
        check_apart(output, list({file.rpartition("/")[0] for file in frame.inputFiles()}))
        with replacing_table(output):
            writer = frame.write.option("mapreduce.fileoutputcommitter.marksuccessfuljobs", "false")
            writer.parquet(spark_path(output), mode="append")
