"""A value that every task can read."""

from typing import Generic, TypeVar

from pyspark.sql import SparkSession

T = TypeVar("T")


class Shared(Generic[T]):
    """Put this in a task's closure. A worker loads `value` once, and must not change it."""

    def __init__(self, spark: SparkSession, value: T) -> None:
        self._broadcast = spark.sparkContext.broadcast(value)

    @property
    def value(self) -> T:
        return self._broadcast.value

    def release(self) -> None:
        self._broadcast.destroy()


def share(spark: SparkSession, value: T) -> Shared[T]:
    return Shared(spark, value)
