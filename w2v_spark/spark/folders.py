"""The folders through which a run's processes pass bytes, which is far cheaper than the JVM."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.spark.cluster import is_local, task_slots
from w2v_spark.spark.parcels import Parcels
from w2v_spark.storage.work import WorkFolder, discard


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
    """Why the driver and the executors cannot pass files through this folder; None if they can."""
    place, token = folder.new("probe"), uuid.uuid4().bytes
    question = storage.join(place, "driver")

    def answer(number: int) -> str | None:
        try:
            storage.write_bytes(storage.join(place, str(number)), storage.read_bytes(question))
        except (OSError, UserError) as error:
            return f"an executor cannot use it ({error})"
        return None

    slots = task_slots(spark)
    try:
        with storage.arrow_only():
            storage.write_bytes(question, token)
            try:
                failures = Parcels.numbers(spark, slots).map(answer).collect()
                if not any(failures) and len(storage.list_files(place)) <= slots:
                    return "the driver does not see what the executors write there"
            finally:
                discard(place)
                folder.sweep("probe")
    except (OSError, UserError) as error:
        return f"the driver cannot use it through PyArrow ({error})"
    return next(filter(None, failures), None)
