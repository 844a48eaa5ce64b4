"""Finding the whole model at a path, and reading it.

A folder is whole when it has `_SUCCESS`. To replace a whole model, the new one is first written
to the sibling `OUTPUT.staged`, and readers turn to that sibling while `OUTPUT` is not whole.
"""

import json
from contextlib import suppress
from typing import Any

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.model.folder import layout
from w2v_spark.model.folder.files import (
    MANIFEST,
    MLLIB_METADATA,
    SUCCESS,
    UNFINISHED,
    Source,
    damage_errors,
)
from w2v_spark.storage import redact


def read_model(path: str, lazy: bool | None) -> dict[str, Any]:
    """The fields of the model at this path."""
    try:
        # A model that is replaced while we read it is read again, never mixed with its successor.
        for _ in range(5):
            found = find(path)
            if found is None:
                raise UserError(_why_no_model(path))
            try:
                fields = _read(path, *found, lazy)
            except (UserError, OSError):
                if find(path) == found:
                    raise
            else:
                if find(path) == found:
                    return fields
    except OSError as error:
        kind = UserError if storage.is_lasting(error) else OSError
        raise kind(f"Cannot read the model at {redact(path)}: {error}") from None
    raise OSError(f"The model at {redact(path)} keeps being replaced. Try again.")


def read_manifest(path: str) -> dict[str, Any] | None:
    """The manifest of the model that `load` would give, or None where no whole model is there."""
    found = find(path)
    return found[1] if found else None


def staged(output: str) -> str:
    return storage.sibling(output, ".staged")


def is_whole(folder: str) -> bool:
    return all(storage.kind(storage.join(folder, name)) == "file" for name in (SUCCESS, MANIFEST))


def find(path: str) -> tuple[str, dict[str, Any]] | None:
    # The second look at `path` covers a replacement that ends between the first two.
    for folder in (path, staged(path), path):
        with suppress(FileNotFoundError):
            if is_whole(folder) and (manifest := manifest_in(folder)):
                return folder, manifest
    return None


def manifest_in(folder: str) -> dict[str, Any] | None:
    try:
        manifest = json.loads(storage.read_bytes(storage.join(folder, MANIFEST)))
    except ValueError:
        return None
    ours = isinstance(manifest, dict) and isinstance(manifest.get("format_version"), int)
    return manifest if ours else None


def _read(path: str, folder: str, manifest: dict[str, Any], lazy: bool | None) -> dict[str, Any]:
    if manifest["format_version"] > layout.FORMAT_VERSION:
        raise UserError(
            f"The model at {redact(folder)} has format version {manifest['format_version']}, "
            f"and this release reads up to version {layout.FORMAT_VERSION}. Upgrade w2v-spark."
        )
    with damage_errors(folder):
        present = storage.list_files(folder)
        if missing := [name for name in manifest["files"] if name not in present]:
            raise UserError(
                f"The model at {redact(folder)} is incomplete: {missing[0]} is missing. "
                "Copy it again, or train again."
            )
        # A staged model is about to move to its path.
        folders = [folder] if folder == path else [folder, path]
        return layout.read_fields(Source.of(folders, manifest), manifest, lazy)


def _why_no_model(path: str) -> str:
    shown, found = redact(path), storage.kind(path)
    if found is None:
        return f"There is no model at {shown}: no such folder. Give the --output of a run."
    if found == "file":
        return f"{shown} is a file, not a model folder. `w2v-spark import` converts vector files."

    def has(name: str) -> bool:
        return storage.kind(storage.join(path, name)) is not None

    if has(UNFINISHED) or (has(MANIFEST) and manifest_in(path)):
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
