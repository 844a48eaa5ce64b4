"""What every group of settings shares: strictness, job files and readable refusals."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any, ClassVar, Self, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from w2v_spark.errors import UserError
from w2v_spark.storage import redact


class Options(BaseModel):
    """A field is a Python argument, a key in a job file and, with dashes, a flag."""

    # The title of the flags that a class declares, in a command's help.
    HEADING: ClassVar[str] = "Settings"

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise UserError("\n".join(map(self._explain, error.errors()))) from None

    @field_validator("*", mode="before")
    @classmethod
    def _spell_out(cls, value: Any, info: ValidationInfo) -> Any:
        """A `Path` stands for its text, and one value for a list of it."""
        takes_list = get_origin(cls.model_fields[str(info.field_name)].annotation) is list
        return _as_text([value] if takes_list and not isinstance(value, list | tuple) else value)

    @property
    def given(self) -> frozenset[str]:
        """The settings that the caller gave. The others have a default."""
        return frozenset(self.model_fields_set)

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy with these values for the settings that were not given. They stay not given."""
        values = dict(self) | {name: defaults[name] for name in defaults.keys() - self.given}
        return self.model_construct(set(self.given), **values)

    @classmethod
    def from_file(cls, path: str | Path, **overrides: Any) -> Self:
        """The settings in a TOML job file. An override beats the file."""
        try:
            table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise UserError(f"Cannot read the job file {path}: {error.strerror}.") from None
        except ValueError as error:
            raise UserError(f"The job file {path} must be TOML, in UTF-8: {error}.") from None
        return cls(**{key.replace("-", "_"): value for key, value in table.items()} | overrides)

    @classmethod
    def _flag_of(cls, setting: str) -> str:
        return flag_of(setting)

    @classmethod
    def _explain(cls, problem: Any) -> str:
        if not problem["loc"]:
            return str(problem["ctx"]["error"])
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            near = difflib.get_close_matches(name, cls.model_fields, n=1)
            remedy = f"Did you mean '{near[0]}'?" if near else "--help lists the settings."
            return f"There is no setting '{name}'. {remedy}"
        reason = problem["msg"].removeprefix("Value error, ")
        flag = cls._flag_of(name)
        if name.endswith("_options") or name == "where":
            # These may hold a password or a customer's details, and the message goes to the log.
            return f"{flag} has a wrong value. {reason}."
        return f"{flag} cannot be {redact(repr(problem['input']))}. {reason}."


def flag_of(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_text(key): item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_text, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
