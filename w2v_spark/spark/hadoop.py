"""Storage through Spark's Hadoop file systems, so that its connectors and credentials apply."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.spark.cluster import is_connect

_CLUSTER_VARIABLES = ("PYSPARK_GATEWAY_PORT", "HADOOP_CONF_DIR", "SPARK_CONF_DIR", "SPARK_HOME")
# The failures that a retry cannot mend, as Python names them.
_LASTING = {
    "java.io.FileNotFoundException": FileNotFoundError,
    "java.nio.file.AccessDeniedException": PermissionError,
    "org.apache.hadoop.security.AccessControlException": PermissionError,
    "org.apache.hadoop.fs.ParentNotDirectoryException": NotADirectoryError,
}


def hadoop_storage(spark: SparkSession) -> AbstractContextManager[None]:
    """Within the block, a path means to `storage` what it means to Spark.

    A Spark Connect client has no Hadoop, so there `storage` keeps to PyArrow.
    """
    if is_connect(spark):
        return storage.arrow_only()
    hadoop = _Hadoop(spark)
    return storage.using(hadoop, plain_paths=not hadoop.default_is_local())


def surely_local(*paths: str | None, master: str | None = None) -> bool:
    """Whether all can be checked before Spark starts, whose settings may move a plain path.

    Under Spark Connect none can, since even a `file:` URI may name the server's disk.
    """
    if os.environ.get("SPARK_REMOTE") or (master or "").startswith("sc://"):
        return False
    may_move = any(map(os.environ.get, _CLUSTER_VARIABLES))
    return all(
        path.startswith("file:") or not (may_move or storage.is_remote(path))
        for path in filter(None, paths)
    )


def spark_path(uri: str) -> str:
    """The path as Spark's readers and writers take it. Call it inside `hadoop_storage`."""
    if storage.is_remote(uri):
        return uri
    if storage.is_arrow_only():
        # The Connect server has its own links and its own default file system.
        return ("file://" if uri.startswith("file:") else "") + storage.local_path(uri).as_posix()
    place = storage.resolve(uri)
    return place if storage.is_remote(place) else f"file://{place}"


class _Hadoop:
    """Content passes through a temporary file, as Py4J would send it as Base64 text."""

    def __init__(self, spark: SparkSession) -> None:
        session: Any = spark
        self._jvm = session._jvm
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

    def read_range(self, uri: str, offset: int, length: int) -> pa.Buffer:
        with self._open(uri) as (system, path), closing(system.open(path)) as stream:
            length = min(length, system.getFileStatus(path).getLen() - offset)
            if length <= 0:
                return pa.py_buffer(b"")
            stream.seek(offset)
            with _spool() as spool:
                target = self._jvm.java.io.FileOutputStream(str(spool))
                with closing(target):
                    self._jvm.org.apache.commons.io.IOUtils.copyLarge(stream, target, 0, length)
                return pa.py_buffer(spool.read_bytes())

    @contextmanager
    def writer(self, uri: str) -> Iterator[pa.NativeFile]:
        with _spool() as spool:
            with pa.OSFile(str(spool), "w") as file:
                yield file
            with self._open(uri) as (system, path):
                system.copyFromLocalFile(False, True, self._fs.Path(f"file://{spool}"), path)

    def make_folder(self, uri: str) -> None:
        with self._open(uri) as (system, path):
            system.mkdirs(path)

    def move(self, source: str, target: str) -> None:
        with self._open(source) as (system, path):
            new, aside = self._fs.Path(target), self._fs.Path(f"{source}.old")
            # Hadoop renames over no file, so an old one steps aside until the new one is in place.
            had_old = system.exists(new) and system.rename(new, aside)
            try:
                if not system.rename(path, new):
                    raise OSError(f"Cannot rename {source} to {target}")
            except BaseException:
                if had_old:
                    system.rename(aside, new)
                raise
            if had_old:
                system.delete(aside, False)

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
        from py4j.protocol import Py4JJavaError  # A Connect client has no Py4J.

        try:
            path = self._fs.Path(uri)
            yield path.getFileSystem(self._configuration), path
        except Py4JJavaError as failure:
            reason = failure.java_exception.toString().splitlines()[0]
            if kind := next((kind for kind in _LASTING if self._is_a(failure, kind)), None):
                raise _LASTING[kind](reason) from None
            if "ClassNotFoundException" in reason or "UnsupportedFileSystem" in reason:
                raise UserError(
                    storage.redact(
                        f"Spark cannot open {uri}: {reason}. "
                        "Give it this file system's connector, with --packages or --jars."
                    )
                ) from None
            raise OSError(reason) from None
        except PySparkException as failure:
            raise OSError(str(failure).partition("\n")[0]) from None

    def _is_a(self, failure: Any, java_class: str) -> bool:
        return bool(
            self._jvm.java.lang.Class.forName(java_class).isInstance(failure.java_exception)
        )


@contextmanager
def _spool() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="w2v-spark-") as folder:
        yield Path(folder, "content")
