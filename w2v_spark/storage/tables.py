"""The output folder of a bulk job: what may be replaced, and how."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.storage import outputs
from w2v_spark.storage.staging import Staging, is_staged, staging

SUCCESS = "_SUCCESS"
_PART = re.compile(r"part-[^/]*\.parquet")
# While the folder holds only some parts, or those of two tables, this file makes readers fail.
# Spark does not look for `_SUCCESS`, and would read a wrong table without a word.
_INCOMPLETE = "INCOMPLETE-write-this-table-again.parquet"
# What dead jobs leave of their work, through Hadoop's committers or an earlier release.
_LEFTOVERS = ("_temporary", "_staged")
# Databricks' committer also writes markers.
_COMMITTER = re.compile(
    rf"_SUCCESS|({'|'.join(_LEFTOVERS)}|__magic[^/]*)/.*|_(started|committed)_[^/]*"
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
            if not (outputs.is_litter(name) or is_staged(name) or _COMMITTER.fullmatch(name))
        ]
        if others := [name for name in names if not _PART.fullmatch(name) and name != _INCOMPLETE]:
            raise UserError(
                f"{shown} holds {others[0]}, which is no part of a table and is never deleted. "
                "Choose another --output."
            )
        if not overwrite:
            _refuse_table(output, names)
        outputs.check_writable(output)


@contextmanager
def replacing_table(output: str, overwrite: bool = True) -> Iterator[str]:
    """The folder in which the block writes a table's parts, which then become the table.

    An old table stays whole, with its `_SUCCESS`, until the block has succeeded.
    """
    with outputs.output_errors(output), staging(output) as attempt:
        yield attempt.folder
        new = [name for name in storage.list_folder(attempt.folder) if _PART.fullmatch(name)]
        if not new:
            raise OSError("the new parts are gone. Is another job writing there?")
        storage.write_bytes(storage.join(attempt.folder, _INCOMPLETE), b"A job was cut short.\n")
        storage.write_bytes(storage.join(attempt.folder, SUCCESS), b"")
        attempt.mark_ready(overwrite)
        if not overwrite:
            _refuse_table(output, storage.list_folder(output))
        with attempt.undone_on_failure():
            attempt.take_over()
            present = storage.list_folder(output)
            if not overwrite:
                _refuse_table(output, present)
            if SUCCESS in present:
                attempt.remove(SUCCESS)
            if _INCOMPLETE not in present:
                attempt.place(_INCOMPLETE)
            attempt.place(*new)
        old = [name for name in present if name not in new and _is_replaced(name)]
        # There is no way back once an old part has gone, so one failure must not be the end.
        try:
            _finish(attempt, old)
        except (OSError, KeyboardInterrupt):
            _finish(attempt, old)


def _refuse_table(output: str, names: Sequence[str]) -> None:
    if any(map(_PART.fullmatch, names)) and _INCOMPLETE not in names:
        raise UserError(
            f"There is already a table at {storage.redact(output)}. "
            "Pass --overwrite to replace it, or choose another --output."
        )


def _is_replaced(name: str) -> bool:
    return name in _LEFTOVERS or _PART.fullmatch(outputs.without_checksum(name)) is not None


def _finish(attempt: Staging, old: list[str]) -> None:
    # Spark never gives two parts one name, so these deletions cannot hit a later job's.
    for name in old:
        storage.delete(storage.join(attempt.output, name))
    if storage.kind(storage.join(attempt.output, _INCOMPLETE)):
        attempt.remove(_INCOMPLETE)
    attempt.place(SUCCESS)
