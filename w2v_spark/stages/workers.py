"""The Python workers on the executors: what they have, and keeping them quick."""

import functools
import gc
import os
from dataclasses import dataclass
from importlib import import_module

from pyspark import SparkContext


@dataclass(frozen=True)
class Workers:
    """`slots` tasks can run at once. `memory` is the smallest machine's, in bytes."""

    slots: int
    have_numba: bool
    memory: int


def probe_workers(context: SparkContext) -> Workers:
    tasks = context.defaultParallelism
    found = context.parallelize(range(tasks), tasks).map(_look_around).collect()
    cores_in_task = float(context.getConf().get("spark.task.cpus", "1"))
    slots = max(1, int(context.defaultParallelism / cores_in_task))
    return Workers(slots, all(numba for numba, _ in found), min(memory for _, memory in found))


def _look_around(_: int) -> tuple[bool, int]:
    try:
        import_module("numba")
    except ImportError:
        return False, physical_memory()
    gc.freeze()
    return True, physical_memory()


def physical_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@functools.cache
def settle_worker() -> None:
    """Spark collects garbage after every task, which Numba's many objects would make slow."""
    gc.freeze()
