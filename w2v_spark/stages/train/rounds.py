"""Training: choosing the parameters' home, and running the rounds in it."""

import logging
import time
from collections.abc import Callable

from w2v_spark.core.arrays import Floats
from w2v_spark.core.plan.costs import Site
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.round.state import State
from w2v_spark.core.round.train import RoundJob
from w2v_spark.errors import DeadEndError
from w2v_spark.run.blocks import StoredBlocks
from w2v_spark.run.identity import Identity
from w2v_spark.run.origin import Origin
from w2v_spark.stages.train.attempt import Attempt
from w2v_spark.stages.train.encode import Cells
from w2v_spark.stages.train.on_driver import DriverHome
from w2v_spark.stages.train.on_executors import ExecutorsHome
from w2v_spark.stages.train.places import Places
from w2v_spark.stages.train.plan import Planner
from w2v_spark.stages.train.replicas import Home
from w2v_spark.storage.work import WorkFolder

log = logging.getLogger(__name__)


def choose_site(planner: Planner, plan: Plan, places: Places) -> Site:
    wish = planner.settings.parameters
    on_driver = wish != "executors"
    # Without an output, the model has to come to the driver in the end.
    may_move = wish == "auto" and planner.settings.output
    if may_move and planner.prefers_executors(plan, places.passes_locally):
        if problem := places.open_work():
            log.warning("%s. So the parameters stay on the driver; --work-dir frees it.", problem)
        on_driver = problem is not None
    return Site(planner.workers.slots, on_driver, not on_driver or places.passes_locally)


def train_rounds(
    attempt: Attempt,
    identity: Identity,
    plan: Plan,
    cells: Cells,
    origin: Origin,
    work: WorkFolder | None,
    watch: Callable[[State], None],
) -> tuple[State, Floats | StoredBlocks]:
    """Go from the checkpoint or the origin to the plan's end, on executors if `work` is given."""
    recovery, places = attempt.recovery, attempt.places
    state, resumed = recovery.stored_state(origin.layout, places.named) or (State(plan), None)
    home: Home
    if work:
        home = ExecutorsHome(attempt.spark, cells, origin, resumed, work)
    else:
        home = DriverHome(attempt.spark, cells, origin, resumed, places.passing)
    del resumed
    watch(state)
    for round_ in state.remaining():
        started = time.perf_counter()
        outcome = home.train(RoundJob(plan, round_, origin.layout))
        state = state.after(round_, outcome, time.perf_counter() - started)
        watch(state)
        recovery.checkpoint(identity, state, home.parameters)
        home.forget_earlier(recovery.needed_folders())
    if all(record["loss"] is None for record in state.history):
        raise DeadEndError(
            "Nothing was trained: subsampling left no two words in a row. "
            "Raise --sample, or set it to 0."
        )
    if origin.move_shares is not None:
        home.temper(origin.move_shares)
    return state, home.parameters
