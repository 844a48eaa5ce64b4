"""Where a run's model goes, what the run does about earlier ones, and what it must reach."""

from typing import Annotated

from pydantic import Field

from w2v_spark.settings.base import Options

Location = Annotated[str, Field(min_length=1)]


class RunSettings(Options):
    output: Location | None = Field(default=None, description="The folder to publish the model in.")
    overwrite: bool = Field(default=False, description="Replace the model in the output folder.")
    resume: bool = Field(
        default=False, description="Go on from this run's checkpoint, if any. Safe to pass always."
    )
    checkpoint_seconds: float | None = Field(
        default=None,
        ge=0,
        description="Least time between checkpoints; 0 is after every round. "
        "Unset: a minute, or longer to keep their cost under 5%.",
    )
    init_from: Location | None = Field(
        default=None, description="A model to continue on the new data."
    )
    previous: Location | None = Field(
        default=None,
        description="A model to compare the result with. Unset: the one of --init-from.",
    )
    align: bool = Field(default=False, description="Rotate the result onto the previous model.")


class GateSettings(Options):
    evaluate: list[Location] = Field(
        default=[],
        description="A file of analogies or word pairs to score the result on. Repeatable.",
    )
    min_scores: dict[str, Annotated[float, Field(ge=-1, le=1)]] = Field(
        default={},
        description="The least score, up to 1, on each evaluation file: a job file's table.",
    )
    min_vocab: int | None = Field(default=None, ge=0, description="The least number of words.")
    min_overlap: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="The least share of neighbours kept from the previous model.",
    )
    min_hit_rate: float | None = Field(
        default=None, ge=0, le=1, description="The least hit rate on the held-out baskets."
    )
