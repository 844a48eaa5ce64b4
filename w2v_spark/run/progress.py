"""How far a run has come, as figures and as a log line."""

import logging
from dataclasses import dataclass
from datetime import timedelta

from w2v_spark.core.round.state import State

log = logging.getLogger(__name__)

# The time left follows the pace of this many rounds.
RECENT_ROUNDS = 5


@dataclass(frozen=True)
class Progress:
    stage: str
    share_done: float
    figures: str

    @classmethod
    def of(cls, state: State) -> "Progress":
        plan, history = state.plan, state.history
        if not history:
            return cls("starting", 0, "")
        last, recent = history[-1], history[1:][-RECENT_ROUNDS:] or history
        left = sum(round_.tokens for round_ in state.remaining())
        pace = sum(each["tokens"] for each in recent) / sum(each["seconds"] for each in recent)
        loss = "none" if last["loss"] is None else f"{last['loss']:.4f}"
        speed = last["tokens"] / last["seconds"]
        return cls(
            f"round {last['round']}/{plan.rounds}" if last["round"] else "warm-up",
            1 - left / (plan.tokens * plan.epochs),
            f"loss {loss}  {speed:,.0f} words/s  {timedelta(seconds=round(left / pace))} left",
        )


def log_round(state: State) -> None:
    if state.history:
        progress = Progress.of(state)
        log.info("%s  %s", progress.stage, progress.figures)
