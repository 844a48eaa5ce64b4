"""Which folders a run's processes can all use."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.spark.cluster import is_local, task_slots
from w2v_spark.spark.files import write_parquet
from w2v_spark.spark.parcels import Parcels
from w2v_spark.storage.work import WorkFolder, discard, work_file


@contextmanager
def local_folder(spark: SparkSession) -> Iterator[WorkFolder | None]:
    """A temporary folder if all tasks run on this machine, else None."""
    if not is_local(spark):
        yield None
        return
    from pyspark import SparkFiles  # A Connect client lacks it.

    # Inside Spark's scratch folder, which the JVM deletes even if this process is killed.
    with tempfile.TemporaryDirectory(dir=SparkFiles.getRootDirectory()) as folder:
        yield WorkFolder(folder)


def why_unshared(spark: SparkSession, folder: WorkFolder) -> str | None:
    """Why the driver does not get what the executors write to this folder; None if it does."""
    write = _write_as_tasks if folder.is_mounted else _write_as_spark
    try:
        place = folder.new("probe")
        try:
            problem = write(spark, place)
            is_seen = bool(storage.list_files(place))
        finally:
            discard(place)
    except (OSError, UserError) as error:
        if isinstance(error, OSError) and not storage.is_lasting(error):
            raise
        return f"the driver cannot use it ({error})"
    return problem or (None if is_seen else "the driver does not see what executors write there")


def _write_as_tasks(spark: SparkSession, place: str) -> str | None:
    def write(_: int) -> str | None:
        try:
            with work_file(storage.join(place, uuid.uuid4().hex)):
                return None
        except FileNotFoundError:
            return "it is not on a disk that the executors have mounted"
        except OSError as error:
            return (
                f"an executor cannot write there ({error}). Executors must run as the driver's user"
            )

    return next(filter(None, Parcels.numbers(spark, task_slots(spark)).map(write).collect()), None)


def _write_as_spark(spark: SparkSession, place: str) -> str | None:
    try:
        write_parquet(spark.range(0, 1, 1, 1), place)
    except OSError as error:
        return f"the executors cannot use it ({error})"
    return None
