"""Whether a model can be applied. Each Python worker holds all that a job needs of it."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from w2v_spark.core.plan.footprint import DRIVER_BASE, WORKER_BASE, Footprint, readable
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.spark.probe import probe_workers

# A word's string, and its entry in a dictionary.
_WORD_BYTES = 150
# The driver holds what it read of the model, and what it makes of that for the workers.
_DRIVER_COPIES = 2
_REMEDY = (
    "Run fewer tasks at once on each machine, or join the Parquet table in the model's data "
    "folder to your own."
)


def check_room(
    spark: SparkSession,
    model: Model,
    matrices: int = 1,
    needs: Sequence[str] = (),
    more_bytes: int = 0,
) -> None:
    """Refuse, before any vector is read, a job whose workers would hold too many `matrices`.

    This also checks that the workers have this package and the modules in `needs`.
    """
    size = len(model) * (4 * matrices * model.dim + _WORD_BYTES) + more_bytes
    # The broadcast leaves a copy in each heap.
    need = Footprint(
        DRIVER_BASE + _DRIVER_COPIES * size,
        WORKER_BASE + size,
        driver_heap=size,
        executor_heap=size,
    )
    if refusal := probe_workers(spark, needs, trains=False).memory.refusal(need, _REMEDY):
        raise UserError(
            f"This job holds all {len(model):,} words at {model.dim} dimensions in the driver and "
            f"in each task, at {readable(size)} a copy. It needs {refusal}"
        )
