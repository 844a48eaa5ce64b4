"""Checks on a place to write, shared by models, tables, exports and reports."""

import os
import re
import uuid
from collections.abc import Sequence
from pathlib import Path

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.storage import redact


def without_checksum(name: str) -> str:
    """The file that Hadoop's `.NAME.crc` belongs to; any other name as it is."""
    return re.sub(r"(^|/)\.([^/]+)\.crc$", r"\1\2", name)


def is_litter(name: str) -> bool:
    """Whether a file browser, Hadoop or our own probe left this file, and no person."""
    base = name.rpartition("/")[2]
    return (
        base in (".DS_Store", "Thumbs.db")
        or base.startswith("_probe-")
        or base.endswith("_$folder$")
        or without_checksum(name) != name
    )


def check_apart(output: str, inputs: Sequence[str]) -> None:
    """Refuse an output that is, or holds, one of the inputs."""
    place = _comparable(output)
    for source in inputs:
        if _comparable(source).startswith(place):
            raise UserError(
                f"{redact(output)} is or holds the input {redact(source)}, so it is never "
                "replaced. Choose another --output."
            )


def check_writable(output: str) -> None:
    """Raise `OSError` unless a folder can be written here. Leaves nothing behind."""
    place = storage.resolve(output)
    if storage.is_remote(place):
        existed = storage.kind(output)
        probe = storage.join(output, f"_probe-{uuid.uuid4().hex}")
        storage.write_bytes(probe, b"")
        storage.delete(probe)
        if not existed and not storage.list_files(output):
            storage.delete(output)
        return
    nearest = next(path for path in (Path(place), *Path(place).parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file")
    # Asking is not enough: root passes every permission check, and still cannot write /proc.
    probe = os.fspath(nearest / f"_probe-{uuid.uuid4().hex}")
    try:
        Path(probe).touch()
    except OSError as error:
        raise PermissionError(f"{nearest} is not writable ({error.strerror})") from None
    Path(probe).unlink()


def _comparable(uri: str) -> str:
    place = re.sub(r"^s3[an]:", "s3:", storage.resolve(uri))
    return re.sub(r"/+", "/", f"{place}/")
