"""What the Spark UI calls our jobs. Spark Connect lets a client set no description."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql import SparkSession

from w2v_spark.spark.cluster import is_connect

_PROPERTY = "spark.job.description"


def describe(spark: SparkSession, text: str) -> None:
    """Name the jobs that follow. Call it inside `described`, which puts the caller's name back."""
    if not is_connect(spark):
        spark.sparkContext.setLocalProperty(_PROPERTY, text)


@contextmanager
def described(spark: SparkSession, text: str) -> Iterator[None]:
    """Name the block's jobs. Their group, tags and pool stay the caller's."""
    if is_connect(spark):
        yield
        return
    before: Any = spark.sparkContext.getLocalProperty(_PROPERTY)
    describe(spark, text)
    try:
        yield
    finally:
        # If Spark has died, this failure would hide the one that says why.
        with suppress(Exception):
            describe(spark, before)
