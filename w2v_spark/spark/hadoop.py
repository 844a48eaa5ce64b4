"""Storage through Spark's Hadoop file systems, so that its connectors and credentials apply."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from w2v_spark import storage

_CLUSTER_VARIABLES = ("PYSPARK_GATEWAY_PORT", "HADOOP_CONF_DIR", "SPARK_CONF_DIR", "SPARK_HOME")


def hadoop_storage(spark: SparkSession) -> AbstractContextManager[None]:
    """Within the block, a path means to `storage` what it means to Spark."""
    hadoop = _Hadoop(spark)
    return storage.using(hadoop, plain_paths=not hadoop.default_is_local())


def surely_local(*paths: str | None) -> bool:
    """Whether all can be checked before Spark starts, whose settings may move a plain path."""
    may_move = any(map(os.environ.get, _CLUSTER_VARIABLES))
    return all(
        path.startswith("file:") or not (may_move or storage.is_remote(path))
        for path in filter(None, paths)
    )


def spark_path(uri: str) -> str:
    """The path as Spark's readers and writers take it. Call it inside `hadoop_storage`."""
    if storage.is_remote(uri):
        return uri
    place = storage.resolve(uri)
    return place if storage.is_remote(place) else f"file://{place}"


class _Hadoop:
    """Content passes through a temporary file, as Py4J would send it as Base64 text."""

    def __init__(self, spark: SparkSession) -> None:
        session: Any = spark
        self._fs = session._jvm.org.apache.hadoop.fs
        self._configuration = session._jsparkSession.sessionState().newHadoopConf()

    def default_is_local(self) -> bool:
        return self._fs.FileSystem.getDefaultUri(self._configuration).getScheme() in (None, "file")

    def resolve(self, uri: str) -> str:
        with self._open(uri) as (system, path):
            return storage.redact(system.makeQualified(path).toString())

    def kind(self, uri: str) -> storage.Kind | None:
        with self._open(uri) as (system, path):
            if not system.exists(path):
                return None
            return "folder" if system.getFileStatus(path).isDirectory() else "file"

    def list_files(self, folder: str) -> dict[str, int]:
        with self._open(folder) as (system, path):
            return dict(self._walk(system, path, ""))

    @contextmanager
    def reader(self, uri: str) -> Iterator[pa.NativeFile]:
        with _spool() as spool:
            with self._open(uri) as (system, path):
                system.copyToLocalFile(False, path, self._fs.Path(f"file://{spool}"), True)
            with pa.OSFile(str(spool)) as file:
                yield file

    @contextmanager
    def writer(self, uri: str) -> Iterator[pa.NativeFile]:
        with _spool() as spool:
            with pa.OSFile(str(spool), "w") as file:
                yield file
            with self._open(uri) as (system, path):
                system.copyFromLocalFile(False, True, self._fs.Path(f"file://{spool}"), path)

    def delete(self, uri: str) -> None:
        with self._open(uri) as (system, path):
            if not system.delete(path, True) and system.exists(path):
                raise OSError(f"Cannot delete {uri}")

    def _walk(self, system: Any, folder: Any, prefix: str) -> Iterator[tuple[str, int]]:
        for entry in system.listStatus(folder):
            name = prefix + entry.getPath().getName()
            if entry.isDirectory():
                yield from self._walk(system, entry.getPath(), f"{name}/")
            else:
                yield name, entry.getLen()

    @contextmanager
    def _open(self, uri: str) -> Iterator[tuple[Any, Any]]:
        try:
            path = self._fs.Path(uri)
            yield path.getFileSystem(self._configuration), path
        except Py4JJavaError as failure:
            reason = failure.java_exception.toString().splitlines()[0]
            if "ClassNotFoundException" in reason or "UnsupportedFileSystem" in reason:
                reason += " (give Spark this file system's connector, with --packages or --jars)"
            missing = "FileNotFoundException" in reason
            raise (FileNotFoundError if missing else OSError)(reason) from None
        except PySparkException as failure:
            raise OSError(str(failure).partition("\n")[0]) from None


@contextmanager
def _spool() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="w2v-spark-") as folder:
        yield Path(folder, "content")
