"""Sending values from the driver, each to a task of its own, without holding them all at once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from w2v_spark.spark.mail import Mail
from w2v_spark.spark.parcels import Parcels
from w2v_spark.spark.share import Shared, share

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True, eq=False)
class Scattered(Generic[T]):
    """Each value is a broadcast, which Spark keeps on the driver's disk and only one task fetches.

    So this needs no shared folder, and outlives any executor.
    """

    spark: SparkSession
    parts: list[Shared[T]]

    @classmethod
    def of(cls, spark: SparkSession, values: Iterable[T]) -> "Scattered[T]":
        """There must be at least one. Only one is in memory at a time."""
        return cls(spark, [share(spark, value, not number) for number, value in enumerate(values)])

    def mail(self, address: Callable[[T], Iterable[tuple[int, int, Any]]], tasks: int) -> Mail:
        return Mail(_union([own.addressed_rows(tasks) for own in self._each(address)]), tasks)

    def collect(self, function: Callable[[T], U]) -> list[U]:
        """The result for each value, in order."""
        return self.mail(lambda value: [(0, 0, function(value))], 1).fetch()

    def to_frame(
        self, batches: Callable[[T], Iterable[pa.RecordBatch]], schema: str | StructType
    ) -> DataFrame:
        return _union([own.to_frame(schema) for own in self._each(batches)])

    def release(self) -> None:
        for part in self.parts:
            part.release()

    def _each(self, function: Callable[[T], Iterable[U]]) -> Iterator[Parcels[U]]:
        def parcels(part: Shared[T]) -> Parcels[U]:
            def read(batches: Iterable[pa.RecordBatch]) -> Iterable[U]:
                return function(part.value) if list(batches) else ()

            # Spark would run a union of frames in one task, if it knew that each has one partition.
            return Parcels(self.spark.range(0, 1, 1, 1).coalesce(2), read)

        return map(parcels, self.parts)


def _union(frames: list[DataFrame]) -> DataFrame:
    """By halves, since a plan may be only so deep."""
    half = len(frames) // 2
    return _union(frames[:half]).union(_union(frames[half:])) if half else frames[0]
