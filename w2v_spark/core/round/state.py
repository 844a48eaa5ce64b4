"""A run between two rounds. A checkpoint is this, written down."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from w2v_spark.core.merge.parameters import Parameters
from w2v_spark.core.plan.schedule import Plan, Round
from w2v_spark.errors import DeadEndError

# Healthy runs stay below a tenth of this; scores saturate long before it.
LARGEST_NORM = 1000.0


@dataclass(frozen=True, eq=False)
class State:
    """`history` has a record of each finished round. A round changes `parameters` in place."""

    plan: Plan
    parameters: Parameters
    history: list[dict[str, Any]] = field(default_factory=list)

    def remaining(self) -> list[Round]:
        return list(self.plan.schedule())[len(self.history) :]

    def check_stable(self, round_: Round) -> None:
        matrix = self.parameters.matrix
        norm = np.sqrt(np.einsum("ij,ij->i", matrix, matrix).max())
        if not norm < LARGEST_NORM:
            where = "round 0 (the warm-up)" if round_.is_warmup else f"round {round_.number}"
            what = (
                f"a vector's norm reached {norm:.3g}"
                if np.isfinite(norm)
                else "a vector is no longer finite"
            )
            raise DeadEndError(
                f"Training diverged in {where}: {what}. Nothing was published. "
                f"Lower --learning-rate from {self.plan.learning_rate:g}."
            )
