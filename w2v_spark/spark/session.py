"""Starting Spark, and reading its failures."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from w2v_spark.errors import UserError
from w2v_spark.spark.errors import plain_user_errors
from w2v_spark.spark.launch import launch_java

_NO_CONNECT = (
    "Spark Connect has no RDDs or broadcasts, which w2v-spark needs. "
    "Use spark-submit or a classic session, and unset SPARK_REMOTE."
)

# Each is set unless spark-submit has set it.
_DEFAULTS = {
    "spark.master": "local[*]",
    "spark.app.name": "w2v-spark",
    "spark.log.level": "ERROR",
    # Parameters are random floats: compressing them costs time and saves nothing.
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.shuffle.spill.compress": "false",
    # A cell is small beside a replica's work, so no task should wait for the executor that has it.
    "spark.locality.wait": "0",
}


@contextmanager
def spark_session(
    master: str | None = None, properties: Mapping[str, str] | None = None, cores_in_task: int = 1
) -> Iterator[SparkSession]:
    """The running session, or else a new one that stops with the block."""
    with ExitStack() as stack:
        if SparkContext._active_spark_context is None:
            stack.enter_context(_start(master, properties or {}, cores_in_task))
        stack.enter_context(plain_user_errors())
        yield SparkSession.builder.getOrCreate()


def context_of(frame: DataFrame) -> SparkContext:
    if ".connect." in type(frame).__module__:
        raise UserError(_NO_CONNECT)
    if not isinstance(frame, DataFrame):
        raise UserError(
            f"w2v-spark takes a Spark DataFrame, not a {type(frame).__name__}. "
            "Make one with spark.createDataFrame."
        )
    return frame.sparkSession.sparkContext


@contextmanager
def _start(master: str | None, properties: Mapping[str, str], cores_in_task: int) -> Iterator[None]:
    if "SPARK_REMOTE" in os.environ or (master or "").startswith("sc://"):
        raise UserError(_NO_CONNECT)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with ExitStack() as stack:
        submitted = "PYSPARK_GATEWAY_PORT" in os.environ
        if not submitted and SparkContext._gateway is None:
            stack.enter_context(launch_java(master or _DEFAULTS["spark.master"]))
        SparkContext._ensure_initialized()
        conf = SparkConf()
        for key, value in {**_DEFAULTS, **properties}.items():
            conf.setIfMissing(key, value)
        if master:
            conf.setMaster(master)
        conf.setIfMissing("spark.task.cpus", str(_at_most_local(cores_in_task, conf)))
        try:
            context = SparkContext(conf=conf)
        except (Py4JJavaError, PySparkException) as failure:
            reason = getattr(failure, "java_exception", None) or failure
            raise UserError(
                f"Spark did not start on {conf.get('spark.master')}: {str(reason).splitlines()[0]} "
                "Check --master, such as local[4] or spark://HOST:7077, and Spark's properties."
            ) from None
        stack.callback(SparkSession(context).stop)
        yield


def _at_most_local(cores: int, conf: SparkConf) -> int:
    """Local mode refuses to start if a task asks for more cores than it has."""
    local = re.fullmatch(r"local(?:\[(\d+|\*)(?:,.*)?])?", conf.get("spark.master") or "")
    if not local:
        return cores
    return min(cores, (os.cpu_count() or 1) if local[1] == "*" else int(local[1] or 1))
