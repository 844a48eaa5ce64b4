"""Checkpoints, in the sibling `OUTPUT.checkpoint`.

Each is the parameters and then a JSON file that vouches for them. The older one goes only once
the newer one is whole, so nothing relies on a rename. The driver's parameters are one file
beside the JSON. The executors' are their blocks, which stay in the work folder.
"""

import dataclasses
import hashlib
import json
import logging
import re
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2v_spark import storage
from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.parameters import Layout
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.round.state import State
from w2v_spark.errors import UserError
from w2v_spark.run.blocks import StoredBlocks
from w2v_spark.storage.work import WorkFolder

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
LEAST_SECONDS, MOST_SHARE_OF_RUN = 60, 0.04
# Assumed until the first checkpoint has been timed.
BYTES_A_SECOND = 50e6
_OWN_FILE = re.compile(r"\.?(state-\d+)\.(json|npy)(\.crc)?")


@dataclass(frozen=True)
class Checkpoint:
    """A stored state, whose parameters are read when asked for. `run` identifies its run."""

    path: str
    run: dict[str, Any]
    state: State
    # The array's CRC-32, or the subfolder and the files of the blocks.
    crc32: int | None
    blocks: dict[str, Any] | None

    @property
    def blocks_folder(self) -> str | None:
        return self.blocks["folder"] if self.blocks else None

    def parameters(self, layout: Layout, work: WorkFolder | None) -> Floats | StoredBlocks | None:
        """None, with a warning, where they are damaged, as after a power cut."""
        found: Floats | StoredBlocks | None
        if self.blocks:
            # The work folder may have moved since, or have credentials, which the record lacks.
            recorded, files = self.blocks["folder"], list(map(tuple, self.blocks["files"]))
            folders = [work.own(recorded)] if work else []
            folders += [] if work and storage.is_remote(recorded) else [recorded]
            candidates = (StoredBlocks(layout, folder, files) for folder in folders)
            found = next(filter(StoredBlocks.are_whole, candidates), None)
        else:
            found = self._checked_array(layout)
        if found is None:
            _warn_of_damage(self.blocks_folder or self.path)
        return found

    def _checked_array(self, layout: Layout) -> Floats | None:
        try:
            with storage.reader(self.path) as file:
                matrix = np.load(file, allow_pickle=False)
        except FileNotFoundError:
            return None
        except OSError:
            raise
        except Exception:  # NumPy parses the header as Python, which can fail in many ways.
            return None
        is_ours = matrix.shape == (layout.rows, layout.dim) and matrix.dtype == np.float32
        is_whole = is_ours and matrix.flags.c_contiguous and zlib.crc32(matrix) == self.crc32
        return matrix if is_whole else None


class Checkpoints:
    def __init__(self, output: str, seconds: float | None = None) -> None:
        self.folder = storage.sibling(output, ".checkpoint")
        self._seconds = seconds
        self._write_seconds: float | None = None
        self._last = time.monotonic()

    def latest(self, warns: bool = True) -> Checkpoint | None:
        names = [name for name in sorted(self._own_files()) if name.endswith(".json")]
        # The newest may have been cut short by a kill, and then the one before it is whole.
        for name in reversed(names):
            if checkpoint := self._read(storage.join(self.folder, name)):
                return checkpoint
        if names and warns:
            _warn_of_damage(storage.join(self.folder, names[-1]))
        return None

    def save_if_due(
        self, state: State, parameters: Floats | StoredBlocks, run: dict[str, Any]
    ) -> bool:
        """Whether a checkpoint was written. Stored blocks cost nothing more, so are always due."""
        started, round_ = time.monotonic(), state.history[-1]["round"]
        if not isinstance(parameters, StoredBlocks):
            cost = self._write_seconds or parameters.nbytes / BYTES_A_SECOND
            wait = max(LEAST_SECONDS, cost / MOST_SHARE_OF_RUN)
            if started - self._last < (wait if self._seconds is None else self._seconds):
                return False
        stem = f"state-{len(state.history):06d}"
        try:
            self._save(stem, state, parameters, run)
        except OSError as error:
            log.warning(
                "Cannot write a checkpoint in %s: %s. The run goes on without it.",
                *(storage.redact(self.folder), error),
            )
            with suppress(OSError):
                self._remove({stem})
            return False
        finally:
            self._last = time.monotonic()
        self._remove(set(self._own_files().values()) - {stem})
        self._write_seconds = self._last - started
        log.info("Checkpoint after round %d (%.1f s)", round_, self._write_seconds)
        return True

    def remove(self) -> None:
        self._remove(set(self._own_files().values()))
        if storage.kind(self.folder) == "folder" and not storage.list_files(self.folder):
            storage.delete(self.folder)

    def _read(self, path: str) -> Checkpoint | None:
        try:
            record = json.loads(storage.read_bytes(path))
            # Version 1 has no digest.
            if record.pop("sha256", None) != _digest(record) and not _is_version_1(record):
                return None
            if record["format_version"] <= FORMAT_VERSION:
                state = State(Plan(**record["plan"]), list(record["history"]))
                run = dict(record["run"], settings=dict(record["run"]["settings"]))
                array = storage.join(self.folder, f"state-{len(state.history):06d}.npy")
                return Checkpoint(array, run, state, record.get("crc32"), record.get("blocks"))
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        raise UserError(
            f"The checkpoint in {storage.redact(self.folder)} is from a newer release. "
            "Upgrade w2v-spark, or start afresh without --resume."
        )

    def _save(
        self, stem: str, state: State, parameters: Floats | StoredBlocks, run: dict[str, Any]
    ) -> None:
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "run": run,
            "plan": dataclasses.asdict(state.plan),
            "history": state.history,
        }
        if isinstance(parameters, StoredBlocks):
            folder = storage.redact(parameters.folder)
            record["blocks"] = {"folder": folder, "files": parameters.files}
        else:
            with storage.writer(storage.join(self.folder, f"{stem}.npy")) as file:
                np.save(file, parameters)
            record["crc32"] = zlib.crc32(parameters.data)
        content = json.dumps(record | {"sha256": _digest(record)}).encode()
        storage.write_bytes(storage.join(self.folder, f"{stem}.json"), content)

    def _remove(self, stems: set[str]) -> None:
        # In this order a JSON file goes before the parameters that it vouches for.
        for name, stem in sorted(self._own_files().items()):
            if stem in stems:
                storage.delete(storage.join(self.folder, name))

    def _own_files(self) -> dict[str, str]:
        found = map(_OWN_FILE.fullmatch, storage.list_files(self.folder))
        return {match[0]: match[1] for match in found if match}


def _digest(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()


def _is_version_1(record: dict[str, Any]) -> bool:
    return bool(record["format_version"] == 1 and "words" in record)


def _warn_of_damage(path: str) -> None:
    log.warning("%s is damaged, so the run starts afresh.", storage.redact(path))
