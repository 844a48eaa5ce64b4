"""What is fitted to a model after its rounds."""

from typing import TYPE_CHECKING

from w2v_spark.model import Model

if TYPE_CHECKING:
    from w2v_spark.settings import Settings


def refine(model: Model, settings: "Settings", base: Model | None) -> Model:
    return model
