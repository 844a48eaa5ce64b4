"""The memory and the traffic of a run, estimated before it starts."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Ints
from w2v_spark.core.plan.schedule import Plan, blocks_for
from w2v_spark.core.sgd.noise import noise_probabilities
from w2v_spark.core.sgd.replica import padded
from w2v_spark.core.sgd.tables import Prediction, keep_probabilities

MIB = 1 << 20
# A Python process with its libraries loaded, and its working arrays.
DRIVER_BASE, WORKER_BASE = 350 * MIB, 300 * MIB
BYTES_A_WORD = 200
# A worker keeps the broadcast of a model up to this size, beside its replica.
SMALL_MODEL_BYTES = 128 * MIB
BYTES_A_BLOCK_TOKEN = 50


@dataclass(frozen=True)
class Footprint:
    """Bytes. `driver` and `worker` are Python processes, which lie outside the JVM's heap."""

    replica: int
    sent_in_round: int
    returned_in_round: int
    driver: int
    worker: int

    @classmethod
    def of(cls, plan: Plan, form: Prediction, counts: Ints, dim: int) -> "Footprint":
        words = len(counts)
        model = 2 * words * dim * 4
        replica = 2 * words * (padded(dim) * 4 + 8)
        tables = BYTES_A_WORD * words
        block = BYTES_A_BLOCK_TOKEN * plan.tokens // blocks_for(plan.tokens)
        return cls(
            replica=replica,
            sent_in_round=model,
            returned_in_round=int(plan.partitions * model * _touched_share(plan, form, counts)),
            driver=DRIVER_BASE + 2 * model + tables,
            worker=WORKER_BASE + replica + min(model, SMALL_MODEL_BYTES) + tables + block,
        )


def _touched_share(plan: Plan, form: Prediction, counts: Ints) -> float:
    """The share of all rows that a replica touches in a round, taking visits to be Poisson."""
    keep = keep_probabilities(counts, form.sample, form.sample_formula)
    visits = counts / counts.sum() * keep * plan.tokens / plan.cells
    output_visits = visits
    if form.objective in ("negative", "nce"):
        draws = form.negative * visits.sum() * plan.epochs * plan.slices / plan.rounds
        output_visits = visits + draws * noise_probabilities(counts, form.noise_exponent)
    elif form.objective == "hierarchical":
        output_visits = 2 * visits
    outputs = 1 if form.objective == "softmax" else 1 - np.exp(-output_visits).mean()
    return float(1 - np.exp(-visits).mean() + outputs) / 2


def readable(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
