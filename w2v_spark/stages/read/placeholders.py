"""What exports write where an id is missing, and the flag that leaves such rows out."""

import re
import shlex
from collections.abc import Sequence

from w2v_spark.stages.read.columns import as_typed

# In lower case. Numbers such as 0 are often real ids, and give themselves away only by their count.
PLACEHOLDERS = (
    *("na", "n/a", "#n/a", "<na>", "nan", "null", "(null)", "none", "nil", "\\n", "-", "?"),
    *("undefined", "unknown", "missing", "(not set)", "anonymous", "guest"),
    "00000000-0000-0000-0000-000000000000",
)


def leaving_out(columns: Sequence[str], ids: list[str], where: str | None) -> str:
    """`--where` and its value as typed in a shell, for rows with none of these ids.

    A present condition is only referred to, since it may hold an address or the like.
    """
    literals = ", ".join("'" + re.sub(r"['\\]", r"\\\g<0>", id_) + "'" for id_ in ids)
    condition = " AND ".join(f"{as_typed(name)} NOT IN ({literals})" for name in columns)
    if where:
        condition = f"(YOUR CONDITION) AND {condition}"
    is_plain = not re.search(r'["`$\\!]', condition)
    return f'--where "{condition}"' if is_plain else f"--where {shlex.quote(condition)}"
