"""Publishing, such that a kill at any moment leaves a whole model to load.

`finding` says how a reader gets through a replacement.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.model.contents import Contents
from w2v_spark.model.folder import layout
from w2v_spark.model.folder.files import (
    ANOTHER_WRITER,
    MANIFEST,
    MLLIB_METADATA,
    SUCCESS,
    UNFINISHED,
    Claim,
    Written,
    checksums_in,
    copy_part,
    with_checksums,
)
from w2v_spark.model.folder.finding import find, is_whole, manifest_in, staged
from w2v_spark.storage import outputs, redact

# Calls each job, which can be pickled and writes one file, and gives their results in any order.
Run = Callable[[Iterable[Callable[[], Written]]], Iterable[Written]]


def run_here(jobs: Iterable[Callable[[], Written]]) -> Iterable[Written]:
    return (job() for job in jobs)


def check_output(output: str, overwrite: bool, inputs: Sequence[str] = ()) -> None:
    """Refuse now what `publish` could not do later, or could do only by destroying something."""
    with outputs.output_errors(output):
        _check_replaceable(output, overwrite, inputs)
        outputs.check_writable(output)
        if is_whole(output):
            outputs.check_writable(staged(output))


def publish(model: Contents, output: str, overwrite: bool = False, run: Run = run_here) -> None:
    """Write the model, a part at a time. Any earlier one stays loadable until this one is.

    `run` may write the large parts elsewhere, where `output` must then name the same place.
    """
    manifest = layout.stamped_manifest(model)

    def write(claim: Claim) -> dict[str, Any]:
        # Each job of a model with subwords would carry them all.
        large = (run if model.subwords is None else run_here)(layout.matrix_jobs(model, claim))
        return with_checksums(manifest, [*large, *run_here(layout.table_jobs(model, claim))])

    with outputs.output_errors(output):
        _check_replaceable(output, overwrite)
        if is_whole(output):
            # The model may be reading its matrices from the very files that it replaces.
            written = _fill(staged(output), write)
            _fill(output, partial(_copy, staged(output), written, run))
        else:
            _fill(output, write)
        _remove_staged(output)


def finish_publishing(output: str) -> None:
    """Complete or tidy a replacement that was cut short. Does nothing where there was none."""
    found = find(output)
    if found is None:
        return
    with outputs.output_errors(output):
        _check_replaceable(output, overwrite=True)
        if found[0] != output:
            _fill(output, partial(_copy, *found, run_here))
        storage.delete(storage.join(output, UNFINISHED))
        _remove_staged(output)


def _check_replaceable(output: str, overwrite: bool, inputs: Sequence[str] = ()) -> None:
    outputs.check_outside(output)
    for folder in (output, staged(output)):
        shown = redact(folder)
        outputs.check_apart(folder, inputs)
        if storage.kind(folder) == "file":
            raise UserError(f"{shown} is a file, and a model is a folder. Choose another --output.")
        names = [name for name in storage.list_files(folder) if not outputs.is_litter(name)]
        if names and not (UNFINISHED in names or (MANIFEST in names and manifest_in(folder))):
            raise UserError(
                f"{shown} is not empty and is not a model, so it is never replaced. "
                "Choose another --output."
            )
        if others := sorted(name for name in names if not layout.is_model_file(name)):
            raise UserError(
                f"{shown} holds {others[0]}, which is no part of a model and is never deleted. "
                "Move it away, or choose another --output."
            )
    if not overwrite and (found := find(output)):
        raise UserError(
            f"There is already a model at {redact(found[0])}. "
            "Pass --overwrite to replace it, or choose another --output."
        )


def _fill(folder: str, write: Callable[[Claim], dict[str, Any]]) -> dict[str, Any]:
    """Empty the folder, `write` the parts, which gives the manifest, and add the markers."""
    claim = Claim.take(folder)
    try:
        _empty(claim)
        manifest = write(claim)
        listed = json.dumps(manifest, indent=2, ensure_ascii=False)
        # Each marker follows all that its reader needs.
        claim.write(MANIFEST, f"{listed}\n".encode(errors="replace"))
        claim.write(MLLIB_METADATA, layout.mllib_metadata(manifest["dim"]))
        claim.write(SUCCESS, b"")
    except Exception:
        # A full disk gets its space back.
        with suppress(OSError):
            _empty(claim)
        raise
    claim.delete(UNFINISHED)
    return manifest


def _copy(source: str, manifest: dict[str, Any], run: Run, claim: Claim) -> dict[str, Any]:
    names = filter(layout.is_model_file, manifest["files"])
    copied = run(partial(copy_part, source, name, claim) for name in names)
    expected = checksums_in(manifest)
    if any(expected.get(part.name, part.checksum) != part.checksum for part in list(copied)):
        raise OSError(ANOTHER_WRITER)
    return manifest


def _empty(claim: Claim) -> None:
    """Delete a model's own files, markers first, and leave the folder marked unfinished."""
    for marker in (SUCCESS, MLLIB_METADATA):
        claim.delete(marker)
    for name in storage.list_files(claim.folder):
        if name != UNFINISHED and layout.is_model_file(outputs.without_checksum(name)):
            claim.delete(name)


def _remove_staged(output: str) -> None:
    # If another writer has begun on the output, the staged model is the only whole one.
    if storage.kind(staged(output)) and is_whole(output):
        _empty(Claim.take(staged(output)))
        storage.delete(staged(output))
