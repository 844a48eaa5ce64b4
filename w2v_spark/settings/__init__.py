"""Every option once, with its type, default, range and help. Flags and TOML keys derive from it."""

from w2v_spark.settings.reading import SourceSettings, TextSettings
from w2v_spark.settings.runs import RunSettings
from w2v_spark.settings.training import ExecutionSettings, ModelSettings, TrainingSettings


class Settings(
    ExecutionSettings, TrainingSettings, ModelSettings, TextSettings, RunSettings, SourceSettings
):
    """The settings of a training run. A wrong value or name raises `UserError`."""
