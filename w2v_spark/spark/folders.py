"""The folders through which a run's processes pass bytes, which is far cheaper than the JVM."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.spark.cluster import is_local, task_slots
from w2v_spark.spark.parcels import Parcels
from w2v_spark.storage.work import WorkFolder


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


def why_unshared(spark: SparkSession, folder: WorkFolder, is_sparks: bool) -> str | None:
    """Why the driver and the executors cannot pass files through this folder; None if they can.

    If it `is_sparks`, as one beside the output is, PyArrow must also find what Spark's connector
    wrote there. Its own settings could otherwise take the same URI to another store.
    """
    place = folder.new("probe")
    question = storage.join(place, "driver")

    def answer(number: int) -> str | None:
        try:
            storage.write_bytes(storage.join(place, str(number)), storage.read_bytes(question))
        except (OSError, UserError) as error:
            return f"an executor cannot use it ({error})"
        return None

    slots = task_slots(spark)
    try:
        with nullcontext() if is_sparks else storage.arrow_only():
            storage.write_bytes(question, b"?")
            try:
                failures = Parcels.numbers(spark, slots).map(answer).collect()
                if problem := next(filter(None, failures), None):
                    return problem
                with storage.arrow_only():
                    is_seen = len(storage.list_files(place)) > slots
            finally:
                storage.delete(place)
                if not storage.list_files(folder.uri):
                    storage.delete(folder.uri)
    except (OSError, UserError) as error:
        return f"the driver cannot use it ({error})"
    return None if is_seen else "the driver does not see what the executors write there"
