"""Flags made from a settings class, so that no option is declared twice."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, cast

from cyclopts import Group, Parameter

from w2v_spark.settings.base import Options
from w2v_spark.settings.baskets import BasketSettings
from w2v_spark.settings.kinds import KINDS

Command = Callable[..., Any]


def with_flags(
    options: type[Options], usual: Sequence[str] = (), examples: Sequence[str] = ()
) -> Callable[[Command], Command]:
    """Turn a command's `settings` argument into `--config` and a flag for each field.

    The help begins with the lines of `examples` and the `usual` flags, in their order.
    """
    shown = "\n".join(["```", *examples, "```"]) if examples else ""
    first = Group.create_ordered("Most runs", help=shown)

    def decorate(command: Command) -> Command:
        def run(*positional: Any, config: Path | None = None, **named: Any) -> Any:
            # Only the flags that were typed arrive here, so the others leave the file's values.
            typed = {name: named.pop(name) for name in options.model_fields if name in named}
            settings = options.from_file(config, **typed) if config else options(**typed)
            return command(*positional, settings=settings, **named)

        config = Parameter(help="A TOML job file with these settings as keys. A flag beats it.")
        parameters = dict(inspect.signature(command).parameters)
        del parameters["settings"]
        parameters["config"] = _keyword("config", Annotated[Path | None, config], None)
        parameters |= _flags(options)
        for name in usual:
            flag = parameters.pop(name)
            annotation = Annotated[flag.annotation, Parameter(group=first)]  # type: ignore[name-defined]
            parameters[name] = flag.replace(annotation=annotation)
        run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run.__annotations__ = {name: flag.annotation for name, flag in parameters.items()}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate


def _flags(options: type[Options]) -> dict[str, inspect.Parameter]:
    """A flag for each field, under the heading of the class that declares it."""
    flags, group_for = {}, cache(Group.create_ordered)
    for declaring in reversed(options.__mro__):
        group = group_for(getattr(declaring, "HEADING", ""))
        for name in inspect.get_annotations(declaring):
            if name in options.model_fields and name not in flags:
                field = options.model_fields[name]
                flag = Parameter(
                    alias=f"-{name}" if len(name) == 1 else None,
                    help=field.description,
                    group=group,
                    negative_iterable=(),
                    show_default=_shown_default(options, name),
                )
                kind, default = field.annotation, field.default
                if name.endswith("_options"):
                    # They arrive as JSON, from `with_options_gathered`.
                    kind, default = cast(Any, str | None), None
                flags[name] = _keyword(name, Annotated[kind, flag], default)
    return flags


def _shown_default(options: type[Options], name: str) -> Callable[[Any], str] | bool:
    """For cyclopts: whether to show the default, or a function that formats it."""
    default = options.model_fields[name].default
    own = [f"{kind.name}: {kind.usual[name]}" for kind in KINDS if name in kind.usual]
    if own and issubclass(options, BasketSettings):
        return lambda _: "; ".join([str(default), *own])
    return default is not False and default not in (None, [], {})


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, annotation=annotation, default=default)
