"""Moving a model's files through a Spark Connect server, to storage that the client cannot reach.

A server writes only tables, so there a saved stage has the table `packed/` in place of `model/`.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.model.folder.files import MANIFEST, SUCCESS
from w2v_spark.model.formats.store import publish
from w2v_spark.spark.cluster import is_connect
from w2v_spark.spark.hadoop import spark_path
from w2v_spark.stages.apply.server import (
    can_open,
    is_new_on_server,
    sees_server_files,
    server_files,
    server_names,
)

_PACKED = "packed"
# Well under the 128 MiB of a message.
_PIECE_BYTES = 32 << 20


def exists(spark: SparkSession, path: str) -> bool:
    return not is_new_on_server(spark, path) if is_connect(spark) else bool(storage.kind(path))


def send_model(spark: SparkSession, model: Model, path: str) -> None:
    """Have the server write the model's files, as rows of `name`, `offset` and `content`."""
    with tempfile.TemporaryDirectory(prefix="w2v-spark-") as scratch:
        publish(model, folder := storage.join(scratch, "model"))
        # The marker goes last, so that a save that was cut short is no whole model.
        files = sorted(storage.list_files(folder).items(), key=lambda file: file[0] == SUCCESS)
        for name, size in files:
            for offset in range(0, max(size, 1), _PIECE_BYTES):
                content = storage.read_range(storage.join(folder, name), offset, _PIECE_BYTES)
                row = {"name": f"model/{name}", "offset": offset, "content": content.to_pybytes()}
                piece = spark.createDataFrame(pa.Table.from_pylist([row]))
                piece.write.parquet(spark_path(storage.join(path, _PACKED)), mode="append")


@contextmanager
def readable_copy(spark: SparkSession, path: str) -> Iterator[str]:
    """The path itself if this process can read a model there, else a copy that Spark fetches."""
    if sees_server_files(spark, path):
        needs_spark = can_open(path) and storage.kind(storage.join(path, _PACKED)) is not None
    else:
        needs_spark = bool(server_names(spark, storage.join(path, "metadata")))
    if not needs_spark:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="w2v-spark-") as scratch:
        _fetch(spark, path, Path(scratch))
        yield scratch


def _fetch(spark: SparkSession, path: str, copy: Path) -> None:
    packed = storage.join(path, _PACKED)
    if server_names(spark, packed):
        for name, offset, content in spark.read.parquet(spark_path(packed)).toLocalIterator():
            _write(copy, name, offset, content)
        return
    files = server_files(spark, path)
    # Spark qualifies the folder's name, so it is found as what the names of its files share.
    root = len(os.path.commonpath([row[0] for row in files.select("path").collect()]))
    for name, content in files.select("path", "content").toLocalIterator():
        _write(copy, os.path.normpath(name)[root + 1 :], 0, content)
    # Spark hides these markers. A manifest lists its model's files, so `load` still finds a gap.
    for folder in [file.parent for file in copy.rglob(MANIFEST)] or copy.glob("data"):
        (folder / SUCCESS).touch()


def _write(copy: Path, name: str, offset: int, content: bytes) -> None:
    file = (copy / name).resolve()
    if not file.is_relative_to(copy.resolve()):
        raise UserError(f"The saved model names a file outside itself, {name!r}. Save it again.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)
