"""Resolving the settings left automatic, and saying what the run will need."""

import dataclasses
import logging
from typing import TYPE_CHECKING

from pyspark import SparkContext

from w2v_spark.core.arrays import Ints
from w2v_spark.core.plan import choices as planning
from w2v_spark.core.plan.footprint import Footprint, readable
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.sgd.tables import Prediction
from w2v_spark.errors import UserError
from w2v_spark.run.start import Start
from w2v_spark.spark.probe import Workers, physical_memory

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# Every prediction of the exact softmax reads and writes the whole output matrix.
MOST_SOFTMAX_WORDS = 20_000


def form_of(settings: "Settings") -> Prediction:
    return Prediction(
        **{field.name: getattr(settings, field.name) for field in dataclasses.fields(Prediction)}
    )


def check_kernel(kernel: str, workers: Workers) -> None:
    if kernel == "numba" and not workers.have_numba:
        raise UserError("The executors cannot import Numba. Install it, or use --kernel numpy.")


def _choose_kernel(settings: "Settings", workers: Workers) -> str:
    if settings.kernel != "auto":
        return settings.kernel
    if settings.objective == "softmax":
        return "numpy"
    if not workers.have_numba:
        log.warning("The executors cannot import Numba, so the slower NumPy kernel trains.")
    return "numba" if workers.have_numba else "numpy"


def make_plan(settings: "Settings", start: Start, workers: Workers) -> Plan:
    form, tokens = form_of(settings), int(start.corpus_counts.sum())
    run_tokens = tokens * settings.epochs
    partitions = settings.partitions or planning.choose_partitions(run_tokens, workers.slots)
    warmup = settings.warmup_tokens
    if warmup is None:
        warmup = (
            planning.choose_warmup(run_tokens, partitions) if settings.merge == "curvature" else 0
        )
    if partitions > 1 and warmup >= run_tokens:
        log.info("The run is no longer than its warm-up (--warmup-tokens), so one replica trains.")
        partitions = 1
    warmup = warmup if partitions > 1 else 0
    epochs_left = settings.epochs - warmup // tokens
    rate = planning.choose_learning_rate(
        form, start.corpus_counts, start.new_share, settings.is_baskets
    )
    return Plan(
        tokens=tokens,
        epochs=settings.epochs,
        partitions=partitions,
        rounds=settings.rounds or planning.choose_rounds(tokens, epochs_left, partitions, form),
        warmup_tokens=warmup,
        learning_rate=settings.learning_rate or rate,
        seed=settings.seed,
        kernel=_choose_kernel(settings, workers),
        merge=settings.merge,
        threads=settings.threads,
    )


def announce(
    plan: Plan, settings: "Settings", counts: Ints, workers: Workers, context: SparkContext
) -> None:
    """Log the plan, and refuse it if it cannot fit."""
    check_kernel(plan.kernel, workers)
    need = Footprint.of(plan, form_of(settings), counts, settings.dim)
    warmup = f", after a warm-up of {plan.warmup_tokens:,} tokens" if plan.warmup_tokens else ""
    for line in (
        f"Plan: {settings.architecture}, {settings.objective}, {plan.kernel} kernel, "
        f"{plan.epochs} epochs from a rate of {plan.learning_rate:g}",
        f"  vocabulary  {len(counts):,} words x {settings.dim}, {readable(need.replica)} a replica",
        f"  rounds      {plan.rounds} on {plan.partitions} partitions, {plan.merge} merge{warmup}",
        f"  each round  {readable(need.sent_in_round)} to each executor, "
        f"about {readable(need.returned_in_round)} of deltas back",
        f"  memory      beside the JVM's heap, ask for {readable(need.driver)} on the driver "
        f"and {readable(need.worker)} a task on executors",
    ):
        log.info(line)

    if settings.objective == "softmax" and len(counts) > MOST_SOFTMAX_WORDS:
        raise UserError(
            f"The exact softmax takes at most {MOST_SOFTMAX_WORDS:,} words, and the vocabulary has "
            f"{len(counts):,}. Set --max-vocab, or use --objective negative."
        )
    is_local = str(context.master).startswith("local")
    local_workers = min(plan.partitions, workers.slots) if is_local else 0
    for place, needed, memory in (
        ("the driver's machine", need.driver + local_workers * need.worker, physical_memory()),
        ("an executor's machine", need.worker, workers.memory),
    ):
        if needed > memory:
            raise UserError(
                f"{len(counts):,} words at {settings.dim} dimensions need {readable(needed)} on "
                f"{place}, which has {readable(memory)}. Lower --dim or --max-vocab, raise "
                "--min-count, or use --threads so that cores share a replica."
            )
