"""The memory of a run's Python processes, estimated before it starts."""

from dataclasses import dataclass

from w2v_spark.core.plan.costs import Site, Workload
from w2v_spark.core.plan.schedule import Plan, chunks_for
from w2v_spark.core.sgd.replica import padded

MIB = 1 << 20
# A Python process with its libraries loaded, and its working arrays.
DRIVER_BASE, WORKER_BASE = 360 * MIB, 300 * MIB
# The driver has every word's spelling, counts and tables. A task has the tables that are broadcast.
DRIVER_BYTES_A_WORD, WORKER_BYTES_A_WORD = 120, 40
BYTES_A_CHUNK_TOKEN = 50


@dataclass(frozen=True)
class Footprint:
    """The bytes of the driver's Python and of a task's, which lie outside the JVM's heap."""

    driver: int
    worker: int

    @classmethod
    def of(
        cls, plan: Plan, work: Workload, site: Site, loaded: int = 0, is_update: bool = False
    ) -> "Footprint":
        """`loaded` is the size of the earlier models that the driver holds beside this one."""
        words, model = work.layout.words, work.layout.nbytes
        rows = work.rows_in(max(plan.cell_tokens, plan.warmup_cell_tokens))
        sent_share = 0.5 if plan.is_compact else 1
        driver = DRIVER_BASE + DRIVER_BYTES_A_WORD * words + loaded
        worker = WORKER_BASE + WORKER_BYTES_A_WORD * words + replica_bytes(rows, work.dim)
        worker += int(rows * work.dim * 4 * sent_share)
        worker += BYTES_A_CHUNK_TOKEN * plan.tokens // chunks_for(plan.tokens)
        if site.on_driver:
            # A copy is made to be sent; or, at the end of an update, of the rows as they began.
            driver += int(model * (1 + (1 if is_update else sent_share)))
            worker += 0 if site.has_folder else int(model * sent_share)
        return cls(driver, worker)


def replica_bytes(rows: int, dim: int) -> int:
    return rows * (padded(dim) * 4 + 32)


def readable(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
