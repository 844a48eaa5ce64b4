"""Writing a file under spark-submit, whose JVM is there before a session starts and after it."""

from contextlib import closing
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext


def write_through_hadoop(uri: str, content: bytes) -> None:
    """The path means what it means to Spark, and Spark's connectors and credentials apply."""
    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    try:
        path = jvm.org.apache.hadoop.fs.Path(uri)
        system = path.getFileSystem(jvm.org.apache.spark.deploy.SparkHadoopUtil.get().conf())
        with closing(system.create(path, True)) as stream:
            stream.write(bytearray(content))
    except Py4JJavaError as failure:
        raise OSError(failure.java_exception.toString().splitlines()[0]) from None
