"""Whether a model can be applied. Each Python worker holds all that a job needs of it."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from w2v_spark import machine
from w2v_spark.core.plan.footprint import readable
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.spark.cluster import is_local
from w2v_spark.spark.probe import probe_workers

# A word's string, and its entry in a dictionary.
_WORD_BYTES = 150
# The driver holds what it read of the model, and what it makes of that for the workers.
_DRIVER_COPIES = 2


def check_room(
    spark: SparkSession, model: Model, matrices: int = 1, needs: Sequence[str] = ()
) -> None:
    """Refuse, before any vector is read, a job whose workers would hold too many `matrices`.

    This also checks that the workers have this package and the modules in `needs`.
    """
    size = len(model) * (4 * matrices * model.dim + _WORD_BYTES)
    _check(model, size, _DRIVER_COPIES, "the driver's", machine.memory())
    workers = probe_workers(spark, needs, trains=False)
    if is_local(spark):
        _check(model, size, _DRIVER_COPIES + workers.slots, "this", machine.memory())
    else:
        _check(model, size, min(workers.slots, workers.cores), "an executor's", workers.memory)


def _check(model: Model, size: int, copies: int, whose: str, memory: int) -> None:
    if size * copies > memory:
        raise UserError(
            f"This job holds all {len(model):,} words at {model.dim} dimensions in the driver and "
            f"in each task, at {readable(size)} a copy. That is {readable(size * copies)} on "
            f"{whose} machine, which has {readable(memory)}. Use more memory or fewer tasks a "
            "machine, or join the Parquet table in the model's data folder to your own."
        )
