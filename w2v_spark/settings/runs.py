"""Where a run's model goes, and what the run does about earlier ones."""

from pydantic import Field

from w2v_spark.settings.base import Options


class RunSettings(Options):
    output: str | None = Field(None, description="The folder to publish the model in.")
    overwrite: bool = Field(False, description="Replace the model in the output folder.")
