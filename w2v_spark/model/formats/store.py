"""Publishing and loading, such that a kill at any moment leaves a whole model to load.

A folder is whole when it has `_SUCCESS`. To replace a whole model, the new one is first written
to the sibling `OUTPUT.staged`, and readers turn to that sibling while `OUTPUT` is not whole.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.model.formats import layout
from w2v_spark.model.formats.layout import (
    FORMAT_VERSION,
    MANIFEST,
    MLLIB_METADATA,
    SUCCESS,
    UNFINISHED,
)
from w2v_spark.model.model import Model
from w2v_spark.storage import outputs, redact


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a folder, given as a path or a URI. It needs neither Spark nor Java."""
    path = os.fspath(path)
    try:
        # A model that is replaced while we read it is read again, never mixed with its successor.
        for _ in range(5):
            found = _find(path)
            if found is None:
                raise UserError(_why_no_model(path))
            try:
                model = _read(*found)
            except (UserError, OSError):
                if _find(path) == found:
                    raise
            else:
                if _find(path) == found:
                    return model
    except OSError as error:
        raise UserError(f"Cannot read the model at {redact(path)}: {error}") from None
    raise UserError(f"The model at {redact(path)} keeps being replaced. Try again.")


def read_manifest(path: str) -> dict[str, Any] | None:
    """The manifest of the model that `load` would give, or None where no whole model is there."""
    found = _find(path)
    return found[1] if found else None


def check_output(output: str, overwrite: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse now what `publish` could not do later, or could do only by destroying something."""
    with outputs.output_errors(output):
        _check_replaceable(output, overwrite, inputs)
        outputs.check_writable(output)
        if _is_whole(output):
            outputs.check_writable(_staged(output))


def publish(model: Model, output: str, overwrite: bool = False) -> None:
    """Write the model. Any earlier one stays loadable until this one is."""
    _check_replaceable(output, overwrite)
    manifest = layout.stamped_manifest(model)
    if _is_whole(output):
        _write(model, manifest, _staged(output))
    _write(model, manifest, output)
    _remove(_staged(output))


def finish_publishing(output: str) -> None:
    """Complete or tidy a replacement that was cut short. Does nothing where there was none."""
    found = _find(output)
    if found is None:
        return
    _check_replaceable(output, overwrite=True)
    if found[0] != output:
        _write(_read(*found), found[1], output)
    storage.delete(storage.join(output, UNFINISHED))
    _remove(_staged(output))


def _staged(output: str) -> str:
    return storage.sibling(output, ".staged")


def _is_whole(folder: str) -> bool:
    return all(storage.kind(storage.join(folder, name)) == "file" for name in (SUCCESS, MANIFEST))


def _find(path: str) -> tuple[str, dict[str, Any]] | None:
    # The second look at `path` covers a replacement that ends between the first two.
    for folder in (path, _staged(path), path):
        with suppress(FileNotFoundError):
            if _is_whole(folder) and (manifest := _manifest_in(folder)):
                return folder, manifest
    return None


def _manifest_in(folder: str) -> dict[str, Any] | None:
    try:
        manifest = json.loads(storage.read_bytes(storage.join(folder, MANIFEST)))
    except ValueError:
        return None
    ours = isinstance(manifest, dict) and isinstance(manifest.get("format_version"), int)
    return manifest if ours else None


def _read(folder: str, manifest: dict[str, Any]) -> Model:
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"The model at {redact(folder)} has format version {manifest['format_version']}, "
            f"and this release reads up to version {FORMAT_VERSION}. Upgrade w2v-spark."
        )
    try:
        present = storage.list_files(folder)
        if missing := [name for name in manifest["files"] if name not in present]:
            problem = f"is incomplete: {missing[0]} is missing"
        else:
            return layout.read_files(folder, manifest)
    except (ValueError, KeyError, TypeError, pa.ArrowException) as error:
        problem = f"is damaged: {str(error).splitlines()[0].rstrip('.')}"
    raise UserError(f"The model at {redact(folder)} {problem}. Copy it again, or train again.")


def _why_no_model(path: str) -> str:
    shown, found = redact(path), storage.kind(path)
    if found is None:
        return f"There is no model at {shown}: no such folder. Give the --output of a run."
    if found == "file":
        return f"{shown} is a file, not a model folder. `w2v-spark import` converts vector files."

    def has(name: str) -> bool:
        return storage.kind(storage.join(path, name)) is not None

    if has(UNFINISHED) or (has(MANIFEST) and _manifest_in(path)):
        return (
            f"The model at {shown} is incomplete: it has no {SUCCESS} file, so its run or its "
            "copy did not finish. Train or copy it again."
        )
    if has("data/part-00000.parquet") and has(MLLIB_METADATA):
        return f"The model at {shown} is damaged: {MANIFEST} is missing or not JSON. Copy it again."
    if has(f"model/{SUCCESS}"):
        return f"{shown} is not a model, but holds one. Use {redact(storage.join(path, 'model'))}."
    if has("metadata") and has("data"):
        return f"{shown} is not a w2v-spark model. If it is MLlib's, use `w2v-spark import`."
    return f"{shown} is not a model: it has no w2v-spark {MANIFEST}. Give the --output of a run."


def _check_replaceable(output: str, overwrite: bool, inputs: Sequence[str] = ()) -> None:
    if not output.strip():
        raise UserError("--output is empty. Name a folder for the model.")
    for folder in (output, _staged(output)):
        shown = redact(folder)
        outputs.check_apart(folder, inputs)
        if storage.kind(folder) == "file":
            raise UserError(f"{shown} is a file, and a model is a folder. Choose another --output.")
        names = [name for name in storage.list_files(folder) if not outputs.is_litter(name)]
        if names and not (UNFINISHED in names or (MANIFEST in names and _manifest_in(folder))):
            raise UserError(
                f"{shown} is not empty and is not a model, so it is never replaced. "
                "Choose another --output."
            )
        if others := sorted(name for name in names if not layout.is_model_file(name)):
            raise UserError(
                f"{shown} holds {others[0]}, which is no part of a model and is never deleted. "
                "Move it away, or choose another --output."
            )
    if not overwrite and (found := _find(output)):
        raise UserError(
            f"There is already a model at {redact(found[0])}. "
            "Pass --overwrite to replace it, or choose another --output."
        )


def _write(model: Model, manifest: dict[str, Any], folder: str) -> None:
    _empty(folder)
    try:
        layout.write_files(model, manifest, folder)
    except OSError:
        # A full disk gets its space back.
        with suppress(OSError):
            _empty(folder)
        raise
    storage.delete(storage.join(folder, UNFINISHED))


def _empty(folder: str) -> None:
    """Delete a model's own files, markers first, and leave the folder marked unfinished."""
    storage.write_bytes(storage.join(folder, UNFINISHED), b"")
    for marker in (SUCCESS, MLLIB_METADATA):
        storage.delete(storage.join(folder, marker))
    for name in storage.list_files(folder):
        if name != UNFINISHED and layout.is_model_file(outputs.without_checksum(name)):
            storage.delete(storage.join(folder, name))


def _remove(folder: str) -> None:
    if storage.kind(folder):
        _empty(folder)
        storage.delete(folder)
