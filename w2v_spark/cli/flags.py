"""Flags made from a settings class, so that no option is declared twice."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Group, Parameter

from w2v_spark.settings.base import Options

OptionsT = TypeVar("OptionsT", bound=Options)


def with_flags(options: type[OptionsT]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turn a command's `settings` argument into `--config` and a flag for each field."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(*positional: Any, config: Path | None = None, **named: Any) -> None:
            # Only the flags that were typed arrive here, so the others leave the file's values.
            typed = {name: named.pop(name) for name in options.model_fields if name in named}
            settings = options.from_file(config, **typed) if config else options(**typed)
            command(*positional, settings=settings, **named)

        own = inspect.signature(command).parameters
        parameters = [parameter for name, parameter in own.items() if name != "settings"]
        config = Parameter(help="A TOML job file with these settings as keys. A flag beats it.")
        parameters.append(_keyword("config", Annotated[Path | None, config], None))
        parameters += _flags(options)
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


def _flags(options: type[Options]) -> list[inspect.Parameter]:
    """A flag for each field, in a panel named after the class that declares it."""
    flags = {}
    for declaring in reversed(options.__mro__):
        group = Group.create_ordered(declaring.__name__.removesuffix("Settings"))
        for name in inspect.get_annotations(declaring):
            if name in options.model_fields and name not in flags:
                field = options.model_fields[name]
                flag = Parameter(
                    alias=f"-{name}" if len(name) == 1 else None,
                    help=field.description,
                    group=group,
                    negative_iterable=(),
                    show_default=field.default not in (None, [], {}),
                )
                flags[name] = _keyword(name, Annotated[field.annotation, flag], field.default)
    return list(flags.values())


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)
