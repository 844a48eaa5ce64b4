"""Checkpoints, in the sibling `OUTPUT.checkpoint`.

Each is a file of parameters and then a JSON file that vouches for it. The older one goes only
once the newer one is whole, so nothing relies on a rename.
"""

import dataclasses
import json
import logging
import re
import time
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from w2v_spark import storage
from w2v_spark.core.merge.parameters import Parameters
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.round.state import State
from w2v_spark.errors import UserError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
LEAST_SECONDS, MOST_SHARE_OF_RUN = 60, 0.04
# Assumed until the first checkpoint has been timed.
BYTES_A_SECOND = 50e6
_OWN_FILE = re.compile(r"\.?(state-\d+)\.(json|npy)(\.crc)?")


@dataclass(frozen=True)
class Checkpoint:
    """A stored state, whose parameters are read when asked for. `run` identifies its run."""

    path: str
    record: dict[str, Any]

    @property
    def run(self) -> dict[str, Any]:
        return dict(self.record["run"])

    @property
    def plan(self) -> Plan:
        return Plan(**self.record["plan"])

    def state(self) -> State | None:
        """None where the parameters are damaged, as after a power cut."""
        try:
            with storage.reader(self.path) as file:
                matrix = np.load(file, allow_pickle=False)
        except (FileNotFoundError, ValueError, EOFError):
            matrix = None
        if matrix is None or zlib.crc32(matrix) != self.record["crc32"]:
            log.warning("%s is damaged, so the run starts afresh.", storage.redact(self.path))
            return None
        return State(self.plan, Parameters(matrix, self.record["words"]), self.record["history"])


class Checkpoints:
    def __init__(self, output: str, seconds: float | None = None) -> None:
        self.folder = storage.sibling(output, ".checkpoint")
        self._seconds = seconds
        self._write_seconds: float | None = None
        self._last = time.monotonic()

    def latest(self) -> Checkpoint | None:
        for name in sorted(self._own_files(), reverse=True):
            if not name.endswith(".json"):
                continue
            try:
                record = json.loads(storage.read_bytes(storage.join(self.folder, name)))
            except ValueError:  # Cut short by a kill.
                continue
            if record["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"The checkpoint in {storage.redact(self.folder)} is from a newer release. "
                    "Upgrade w2v-spark, or start afresh without --resume."
                )
            return Checkpoint(storage.join(self.folder, name.replace(".json", ".npy")), record)
        return None

    def save_if_due(self, state: State, run: dict[str, Any]) -> None:
        started = time.monotonic()
        cost = self._write_seconds or state.parameters.matrix.nbytes / BYTES_A_SECOND
        wait = max(LEAST_SECONDS, cost / MOST_SHARE_OF_RUN)
        if started - self._last < (wait if self._seconds is None else self._seconds):
            return
        self._save(state, run)
        self._last = time.monotonic()
        self._write_seconds = self._last - started
        log.info(
            "Checkpoint after round %d (%.1f s)", state.history[-1]["round"], self._write_seconds
        )

    def remove(self) -> None:
        self._remove_others()
        if storage.kind(self.folder) == "folder" and not storage.list_files(self.folder):
            storage.delete(self.folder)

    def _save(self, state: State, run: dict[str, Any]) -> None:
        stem = f"state-{len(state.history):06d}"
        with storage.writer(storage.join(self.folder, f"{stem}.npy")) as file:
            np.save(file, state.parameters.matrix)
        record = {
            "format_version": FORMAT_VERSION,
            "run": run,
            "plan": dataclasses.asdict(state.plan),
            "history": state.history,
            "words": state.parameters.words,
            "crc32": zlib.crc32(state.parameters.matrix.data),
        }
        storage.write_bytes(storage.join(self.folder, f"{stem}.json"), json.dumps(record).encode())
        self._remove_others(stem)

    def _remove_others(self, kept: str | None = None) -> None:
        # In this order a JSON file goes before the parameters that it vouches for.
        for name, stem in sorted(self._own_files().items()):
            if stem != kept:
                storage.delete(storage.join(self.folder, name))

    def _own_files(self) -> dict[str, str]:
        found = map(_OWN_FILE.fullmatch, storage.list_files(self.folder))
        return {match[0]: match[1] for match in found if match}
