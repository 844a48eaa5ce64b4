"""The files that a Spark Connect server sees at a path, which its client may not see.

Call these inside `hadoop_storage`. On a classic session, both sides are one.
"""

from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.spark.cluster import is_connect
from w2v_spark.spark.errors import SPARK_ERRORS, error_classes
from w2v_spark.spark.hadoop import spark_path


def server_files(spark: SparkSession, folder: str) -> DataFrame:
    """A row for each file at any depth, but for names that start with `_` or `.`."""
    reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
    return reader.load(spark_path(folder))


def can_open(path: str) -> bool:
    """False for a URI such as `dbfs:/...`, which only the server has a connector for."""
    try:
        storage.kind(path)
    except (UserError, OSError):
        return False
    return True


def is_new_on_server(spark: SparkSession, path: str) -> bool:
    """Whether the session is Connect's, and neither side finds anything at the path."""
    if not is_connect(spark) or (can_open(path) and storage.kind(path)):
        return False
    return server_names(spark, path) is None


def sees_server_files(spark: SparkSession, folder: str) -> bool:
    """Whether both sides find the same files in the folder, or both find no folder."""
    if not is_connect(spark):
        return True
    names = server_names(spark, folder)
    if not (can_open(folder) and storage.kind(folder)):
        return names is None
    own = [name.split("/") for name in storage.list_files(folder)]
    shown = [parts[-1] for parts in own if not any(part[0] in "_." for part in parts)]
    return names is not None and (storage.kind(folder) == "file" or names == sorted(shown))


def server_names(spark: SparkSession, folder: str) -> list[str] | None:
    """The last part of each name in `server_files`, or None where there is no folder."""
    try:
        files = server_files(spark, folder).inputFiles()
    except SPARK_ERRORS as failure:
        if "PATH_NOT_FOUND" in error_classes(failure):
            return None
        raise
    return sorted(unquote(file.rpartition("/")[2]) for file in files)
