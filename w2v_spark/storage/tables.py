"""The output folder of a bulk job: what may be replaced, and how."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.storage import outputs

SUCCESS = "_SUCCESS"
_PART = re.compile(r"part-[^/]*\.parquet")
# Hadoop's committers keep their work here; Databricks' also writes markers.
_COMMITTER = re.compile(r"_SUCCESS|(_temporary|__magic[^/]*)/.*|_(started|committed)_[^/]*")


def check_table_output(output: str, overwrite: bool, model: str, inputs: Sequence[str]) -> None:
    """Refuse all but a new place or, with `overwrite`, a folder of nothing but Spark's parts."""
    shown = storage.redact(output)
    outputs.check_outside(output, model)
    with outputs.output_errors(output):
        outputs.check_apart(output, [model, *inputs])
        if storage.kind(output) == "file":
            raise UserError(f"{shown} is a file, and a table is a folder. Choose another --output.")
        names = [
            name
            for name in sorted(storage.list_files(output))
            if not outputs.is_litter(name) and not _COMMITTER.fullmatch(name)
        ]
        if others := [name for name in names if not _PART.fullmatch(name)]:
            raise UserError(
                f"{shown} holds {others[0]}, which is no part of a table and is never deleted. "
                "Choose another --output."
            )
        if names and not overwrite:
            raise UserError(
                f"There is already a table at {shown}. "
                "Pass --overwrite to replace it, or choose another --output."
            )
        outputs.check_writable(output)


@contextmanager
def replacing_table(output: str) -> Iterator[None]:
    """The block adds new parts. Only if it succeeds are the old ones deleted.

    `_SUCCESS` is absent for as long as the folder may hold both.
    """
    marker, before = storage.join(output, SUCCESS), storage.list_files(output)
    storage.delete(marker)
    # The committer would publish whatever a killed job left here.
    storage.delete(storage.join(output, "_temporary"))
    try:
        yield
    except BaseException:
        with suppress(OSError):
            _delete_parts(output, [n for n in storage.list_files(output) if n not in before])
            if SUCCESS in before:
                storage.write_bytes(marker, b"")
        raise
    _delete_parts(output, list(before))
    storage.write_bytes(marker, b"")


def _delete_parts(output: str, names: list[str]) -> None:
    for name in names:
        if _PART.fullmatch(outputs.without_checksum(name)):
            storage.delete(storage.join(output, name))
