"""The output folder of a bulk job: what may be replaced, and how."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.storage import outputs

SUCCESS = "_SUCCESS"
_PART = re.compile(r"part-[^/]*\.parquet")
# Readers of a table pass over a name that starts with an underscore.
_STAGED = "_staged"
# Unfinished work: ours, and that of Hadoop's committers. Databricks' also writes markers.
_COMMITTER = re.compile(
    rf"_SUCCESS|({_STAGED}|_temporary|__magic[^/]*)/.*|_(started|committed)_[^/]*"
)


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
def replacing_table(output: str) -> Iterator[str]:
    """The folder in which the block writes a table's parts, which then become the table.

    An old table stays whole, with its `_SUCCESS`, until the block has succeeded. The marker is then
    absent for as long as the folder holds parts of both.
    """
    marker, staged = storage.join(output, SUCCESS), storage.join(output, _STAGED)
    with outputs.output_errors(output):
        # The committer would publish whatever a killed job left.
        storage.delete(storage.join(output, "_temporary"))
        storage.delete(staged)
        old, was_whole = _parts(output), storage.kind(marker)
        if not old:
            storage.delete(marker)
    moving: set[str] = set()
    try:
        # A first table is written in place, since an object store moves a file by copying it.
        yield staged if old else output
        with outputs.output_errors(output):
            storage.delete(marker)
            moving = _parts(staged)
            for name in moving:
                storage.move(storage.join(staged, name), storage.join(output, name))
            if old and _parts(output) <= old:
                raise OSError("the new parts are gone. Is another job writing there?")
    except BaseException:
        with suppress(OSError):
            storage.delete(staged)
            # A marker that has come meanwhile vouches for another job's table.
            is_others = not old and storage.kind(marker)
            _delete_parts(output, moving if old or is_others else _parts(output))
            if was_whole:
                storage.write_bytes(marker, b"")
        raise
    with outputs.output_errors(output):
        _delete_parts(output, old)
        storage.delete(staged)
        storage.write_bytes(marker, b"")


def _parts(folder: str) -> set[str]:
    return set(filter(_PART.fullmatch, storage.list_files(folder)))


def _delete_parts(output: str, parts: set[str]) -> None:
    for name in storage.list_files(output):
        if outputs.without_checksum(name) in parts:
            storage.delete(storage.join(output, name))
