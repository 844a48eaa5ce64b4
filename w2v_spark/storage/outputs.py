"""Checks on a place to write, shared by models, tables, exports and reports."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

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
    place, name = storage.resolve(output), f"_probe-{uuid.uuid4().hex}"
    if storage.is_remote(place):
        existed = storage.kind(output)
        storage.write_bytes(storage.join(output, name), b"")
        storage.delete(storage.join(output, name))
        if not existed and not storage.list_files(output):
            storage.delete(output)
        return
    nearest = next(path for path in (Path(place), *Path(place).parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file")
    # Asking is not enough: root passes every permission check, and still cannot write /proc.
    probe = nearest / name
    try:
        probe.touch()
    except OSError as error:
        raise PermissionError(f"{nearest} is not writable ({error.strerror})") from None
    probe.unlink()


def _comparable(uri: str) -> str:
    place = re.sub(r"^s3[an]:", "s3:", storage.resolve(uri))
    return re.sub(r"/+", "/", f"{place}/")


def check_new_files(files: Sequence[str], overwrite: bool, model: str | None) -> None:
    """Refuse to replace a file unasked, or to write among the files of the model."""
    for file in files:
        check_outside(file, model)
        with output_errors(file):
            found = storage.kind(file)
        if found == "folder":
            raise UserError(f"{redact(file)} is a folder. Give --output the name of a file.")
        if found and not overwrite:
            raise UserError(
                f"{redact(file)} already exists. Pass --overwrite, or choose another --output."
            )


def check_outside(output: str, model: str | None) -> None:
    if not output.strip():
        raise UserError("--output is empty. Say where to write.")
    if model and _comparable(output).startswith(_comparable(model)):
        raise UserError(
            f"{redact(output)} is inside the model, whose folder must hold nothing else. "
            "Choose an --output beside it."
        )


@contextmanager
def output_errors(output: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write to {redact(output)}: {str(error).rstrip('.')}. Choose another --output."
        ) from None


@contextmanager
def whole_file(uri: str) -> Iterator[pa.NativeFile]:
    """A file to write, which is deleted if the writing fails."""
    opened = False
    try:
        with output_errors(uri), storage.writer(uri) as file:
            opened = True
            yield file
    except BaseException:
        # A device such as /dev/stdout is no file of ours to delete.
        place = storage.resolve(uri)
        if opened and (storage.is_remote(place) or Path(place).is_file()):
            with suppress(OSError):
                storage.delete(uri)
        raise
