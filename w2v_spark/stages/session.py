"""Starting Spark, and reading its failures."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from w2v_spark.errors import UserError

# Set unless spark-submit or spark-defaults.conf says otherwise.
_DEFAULTS = {
    "spark.master": "local[*]",
    "spark.ui.showConsoleProgress": "false",
    # Parameters are random floats: compressing them costs time and saves nothing.
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
}


@contextmanager
def spark_session(
    master: str | None = None, properties: Mapping[str, str] | None = None
) -> Iterator[SparkSession]:
    """The running session, or else a new one that stops with the block."""
    running = SparkContext._active_spark_context is not None
    spark = SparkSession.builder.getOrCreate() if running else _start(master, properties or {})
    try:
        with plain_user_errors():
            yield spark
    finally:
        if not running:
            spark.stop()


@contextmanager
def plain_user_errors() -> Iterator[None]:
    """Raise an executor's `UserError` as itself, not inside a Java stack trace."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as failure:
        if found := re.search(r"w2v_spark\.errors\.UserError: (.+)", str(failure)):
            raise UserError(found[1]) from None
        raise


def _start(master: str | None, properties: Mapping[str, str]) -> SparkSession:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.appName("w2v-spark")
    for key, value in {**_DEFAULTS, **properties, "spark.master": master or "local[*]"}.items():
        builder.config(key, value)
    return builder.getOrCreate()
