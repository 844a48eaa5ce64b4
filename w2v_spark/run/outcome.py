"""How a run or a command ended, as a value that a caller or a scheduler can act on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from w2v_spark.model import Model

Status = Literal["published", "unchanged", "planned", "no_data", "refused", "missed_gate", "failed"]


@dataclass(frozen=True)
class Outcome:
    """`message` says why nothing new was published. A training run that succeeds has a `model`.

    published: there is a new result
    unchanged: the data taught nothing new, and the output holds the model that has learned it
    planned: a dry run has ended
    no_data: the input is absent, or has nothing to learn from
    refused: a mistake in the settings or the input, which a retry cannot mend
    missed_gate: the model was not good enough
    failed: a retry may go better
    """

    status: Status
    message: str = ""
    model: "Model | None" = None
    estimate: "Estimate | None" = None


@dataclass(frozen=True, repr=False)
class Estimate:
    """What a run would do and need. `seconds` is a rough time for its rounds, and the bytes are
    those of the driver's Python and of one task's."""

    words: int
    tokens: int
    epochs: int
    partitions: int
    rounds: int
    parameters: str
    seconds: float
    driver_bytes: int
    task_bytes: int
    description: str

    def __repr__(self) -> str:
        return self.description
