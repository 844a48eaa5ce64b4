"""Flags such as `--reader-options.NAME VALUE`, in which NAME is any text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable

from w2v_spark.errors import UserError

_OPTION = re.compile(r"(--(?:reader|item[-_]table)[-_]options)\.([^=]+)(?:=(.*))?", re.DOTALL)


def with_options_gathered(arguments: Iterable[str]) -> list[str]:
    """The arguments, with each family of options as one flag whose value is a JSON object.

    Cyclopts would take each dot in a name such as `fs.s3a.endpoint` for a level of nesting.
    """
    families: dict[str, dict[str, str]] = defaultdict(dict)
    others, rest = [], iter(arguments)
    for argument in rest:
        if argument == "--":
            others += [argument, *rest]
        elif found := _OPTION.fullmatch(argument):
            flag, name, value = found.groups()
            value = next(rest, None) if value is None else value
            if value is None or value.startswith("--"):
                raise UserError(f"{flag}.{name} needs a value.")
            families[flag.replace("_", "-")][name] = value
        else:
            others.append(argument)
    end = others.index("--") if "--" in others else len(others)
    gathered = [f"{flag}={json.dumps(options)}" for flag, options in families.items()]
    return [*others[:end], *gathered, *others[end:]]
