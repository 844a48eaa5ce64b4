"""What Spark's JVM can do and PySpark does not offer. Every use of its internals is here."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import RDD, Broadcast, SparkContext, StorageLevel
from pyspark.serializers import CPickleSerializer, NoOpSerializer, pack_long
from pyspark.sql import DataFrame

T = TypeVar("T")


def arrow_batches(frame: DataFrame, schema: pa.Schema) -> "RDD[pa.RecordBatch]":
    """The frame's rows as Arrow batches. Unlike `mapInArrow`, this needs no second worker."""
    context = frame.sparkSession.sparkContext
    java_frame: Any = frame._jdf
    messages: RDD[bytes] = RDD(java_frame.toArrowBatchRdd().toJavaRDD(), context, NoOpSerializer())
    return messages.map(lambda message: pa.ipc.read_record_batch(pa.py_buffer(message), schema))


def exchange(addressed: "RDD[tuple[int, int, T]]", partitions: int) -> "RDD[T]":
    """Send each `(partition, rank, value)` to its partition, where values arrive by rank.

    Values are meant to be large. The JVM sorts and spills them, so Python holds one at a time.
    `rank * partitions` must stay below 2**31.
    """

    def key_and_pickle(items: Iterable[tuple[int, int, T]]) -> Iterator[bytes]:
        for partition, rank, value in items:
            yield pack_long(int(rank) * partitions + int(partition))
            yield pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    keyed: Any = addressed.mapPartitions(key_and_pickle)
    keyed._bypass_serializer = True
    jvm: Any = addressed.context._jvm
    pairs = jvm.PairwiseRDD(keyed._jrdd.rdd()).asJavaPairRDD()
    arrived = pairs.repartitionAndSortWithinPartitions(jvm.PythonPartitioner(partitions, 0))
    return RDD(jvm.PythonRDD.valueOfPair(arrived), addressed.context, CPickleSerializer())


def only_partitions(rdd: "RDD[T]", chosen: Iterable[int]) -> "RDD[T]":
    """An RDD of just these partitions, in their old order. The others are never read."""
    jvm: Any = rdd.context._jvm
    # A Scala set is also the predicate that the pruning takes.
    is_chosen = jvm.PythonUtils.toSeq(list(chosen)).toSet()
    pruned = jvm.org.apache.spark.rdd.PartitionPruningRDD.create(rdd._jrdd.rdd(), is_chosen)
    return RDD(pruned.toJavaRDD(), rdd.context, rdd._jrdd_deserializer)


def read_uncached(broadcast: "Broadcast[T]") -> T:
    """A broadcast's value, without the copy that a worker would keep for later tasks."""
    value = broadcast.value
    # Under I/O encryption there is no file to read it from again.
    if getattr(broadcast, "_path", None):
        del broadcast._value
    return value


def fill_cache(rdd: "RDD[T]", level: StorageLevel) -> None:
    """Compute and cache the RDD, a value at a time, without reading it back into Python."""
    # The default serializer gathers values into batches, which large values must avoid.
    rdd._jrdd_deserializer = CPickleSerializer()
    rdd.persist(level)
    rdd._jrdd.count()


def size_property(context: SparkContext, name: str, default: str) -> int:
    """A property such as `512m`, in bytes."""
    java_context: Any = context._jsc
    return int(java_context.getConf().getSizeAsBytes(name, default))
