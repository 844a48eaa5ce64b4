"""Replacing the files of a folder, while other writers may be at work there or may have died.

Each attempt writes into a hidden subfolder of its own, and then moves its files into place. There
is no lock, which a killed job would leave behind. Instead, attempts are ranked by their start:

1. An attempt whose files are whole marks itself ready, and only then looks at the others. So of
   two ready attempts, at least one sees the other.
2. If it sees a later one that is ready, it gives up. Otherwise it deletes the earlier ones.
3. It changes the output only by moves from and to its subfolder. So once a later attempt has
   deleted that, it can do no harm, however long it was stalled.
"""

import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from w2v_spark import storage

ANOTHER_WRITER = "another job is publishing there too. Give each job its own --output"

# Spark and other readers of a table pass over a name that starts with an underscore.
_ATTEMPT = re.compile(r"(_staged-\d{13}-[0-9a-f]{32})/")
_STARTED, _READY, _NEW = "_STARTED", "_READY", "new"
_ABANDONED_AFTER_MS = 24 * 3600 * 1000


def is_staged(name: str) -> bool:
    """Whether a file of an output, by its relative name, is in some attempt's subfolder."""
    return _ATTEMPT.match(name) is not None


def ready_folder(output: str) -> str | None:
    """Where the latest ready attempt has those of its files that it has not yet moved."""
    ready = [name for name, is_ready in _attempts(storage.list_files(output)).items() if is_ready]
    return storage.join(output, max(ready), _NEW) if ready else None


@dataclass
class Staging:
    """One attempt at an output. Fill `folder`, then call `mark_ready` and `take_over`."""

    output: str
    name: str
    # From the take-over on, these files may be the only whole result, so a failure keeps them.
    _is_needed: bool = False
    _aside: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> str:
        return self._own(_NEW)

    def mark_ready(self, may_replace: bool) -> bool:
        """Declare the files whole. Returns whether an earlier attempt is ready too."""
        storage.move(self._own(_STARTED), self._own(_READY), make_folder=False)
        rivals = self._ready_rivals()
        if any(rival > self.name for rival in rivals):
            raise OSError(ANOTHER_WRITER)
        if rivals and not may_replace:
            # It may have seen us and be giving up, and then both would fail.
            time.sleep(1)
            rivals = self._ready_rivals()
            if any(rival > self.name for rival in rivals):
                raise OSError(ANOTHER_WRITER)
        return bool(rivals)

    def take_over(self) -> list[str]:
        """Delete the earlier attempts, dead or alive. Returns the names of the output's files."""
        self._is_needed = True
        for rival in _attempts(storage.list_files(self.output)):
            if rival < self.name:
                # Its mark goes last, so that it is seen for as long as it can move a file.
                _delete_busy(storage.join(self.output, rival, _NEW))
                _delete_busy(storage.join(self.output, rival))
        return [name for name in storage.list_files(self.output) if not is_staged(name)]

    def place(self, name: str) -> None:
        """Move a staged file into the output, over any file of that name."""
        target = storage.join(self.output, name)
        storage.move(storage.join(self.folder, name), target, make_folder="/" in name)

    def remove(self, name: str) -> None:
        """Take a file out of the output. A plain deletion, if delayed, could hit a successor's."""
        self._check_held()
        aside = self._aside[name] = self._own(f"old-{len(self._aside)}")
        storage.move(storage.join(self.output, name), aside, make_folder=False)
        self._check_held()

    def restore(self, name: str) -> None:
        """Undo `remove`, if it took place and no other file has the name by now."""
        target = storage.join(self.output, name)
        if (aside := self._aside.get(name)) and storage.kind(aside) and not storage.kind(target):
            storage.move(aside, target, make_folder=False)

    def give_up(self) -> None:
        """Say that the output does not depend on the staged files, so that they are deleted."""
        self._is_needed = False

    def _own(self, name: str) -> str:
        return storage.join(self.output, self.name, name)

    def _ready_rivals(self) -> list[str]:
        attempts = _attempts(storage.list_files(self.output))
        if not attempts.pop(self.name, False):
            raise OSError(ANOTHER_WRITER)
        return [name for name, is_ready in attempts.items() if is_ready]

    def _check_held(self) -> None:
        if storage.kind(self._own(_READY)):
            return
        # An object store has no folders, so there a late move succeeds, and has to be undone.
        if self._aside:
            self.restore(next(reversed(self._aside)))
        raise OSError(ANOTHER_WRITER)

    def _is_overtaken(self) -> bool:
        files = storage.list_files(self.output)
        is_marked = any(f"{self.name}/{mark}" in files for mark in (_STARTED, _READY))
        later = (is_ready for name, is_ready in _attempts(files).items() if name > self.name)
        return not is_marked or any(later)

    def _discard(self) -> None:
        storage.delete(self._own(_READY))
        storage.delete(storage.join(self.output, self.name))


@contextmanager
def staging(output: str) -> Iterator[Staging]:
    """A new attempt. Its subfolder goes at the end, unless a failure left the output needing it."""
    is_new = storage.kind(output) is None
    attempts = _attempts(storage.list_files(output))
    now = time.time_ns() // 1_000_000
    for name, is_ready in attempts.items():
        # Any success clears these. This is for a job that is killed every time.
        if not is_ready and _started(name) < now - _ABANDONED_AFTER_MS:
            _delete_busy(storage.join(output, name))
    # Later than every attempt that is there, whatever the clocks of their machines said.
    started = max([now, *(_started(name) + 1 for name in attempts)])
    attempt = Staging(output, f"_staged-{started:013}-{uuid.uuid4().hex}")
    has_begun = False
    try:
        storage.write_bytes(attempt._own(_STARTED), b"")
        has_begun = True
        yield attempt
    except BaseException as failure:
        is_overtaken = False
        with suppress(OSError):
            is_overtaken = has_begun and attempt._is_overtaken()
        with suppress(OSError):
            if not attempt._is_needed or not storage.kind(attempt._own(_READY)):
                attempt._discard()
            if is_new and not storage.is_remote(place := storage.resolve(output)):
                storage.local_path(place).rmdir()
        if is_overtaken and isinstance(failure, Exception):
            raise OSError(ANOTHER_WRITER) from failure
        raise
    # The result is in place, and the next attempt clears what this one could not.
    with suppress(OSError):
        attempt._discard()


def _attempts(files: Iterable[str]) -> dict[str, bool]:
    """Whether each attempt is ready, by the name of its subfolder."""
    names = set(files)
    found = {match[1] for match in map(_ATTEMPT.match, names) if match}
    return {attempt: f"{attempt}/{_READY}" in names for attempt in found}


def _started(attempt: str) -> int:
    return int(attempt.split("-")[1])


def _delete_busy(folder: str) -> None:
    """Delete a folder whose owner may still be adding files to it, or deleting them."""
    for _ in range(3):
        with suppress(OSError):
            storage.delete(folder)
        if not storage.list_files(folder):
            return
    storage.delete(folder)
