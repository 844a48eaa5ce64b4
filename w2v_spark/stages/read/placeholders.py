"""What exports write where an id is missing, and the flag that leaves such rows out."""

import re
import shlex

from w2v_spark.stages.read.columns import quoted

# In lower case. Numbers such as 0 are often real ids, and give themselves away only by their count.
PLACEHOLDERS = (
    *("na", "n/a", "#n/a", "<na>", "nan", "null", "(null)", "none", "nil", "\\n", "-", "?"),
    *("undefined", "unknown", "missing", "(not set)", "anonymous", "guest"),
    "00000000-0000-0000-0000-000000000000",
)


def leaving_out(column: str, ids: list[str], where: str | None) -> str:
    """`--where` and its value as typed in a shell, for rows with none of these ids.

    A present condition is only referred to, since it may hold an address or the like.
    """
    name = column if column.isascii() and column.isidentifier() else quoted(column.strip())
    literals = ", ".join("'" + re.sub(r"['\\]", r"\\\g<0>", id_) + "'" for id_ in ids)
    condition = f"{name} NOT IN ({literals})"
    if where:
        condition = f"(YOUR CONDITION) AND {condition}"
    is_plain = not re.search(r'["`$\\!]', condition)
    return f'--where "{condition}"' if is_plain else f"--where {shlex.quote(condition)}"
