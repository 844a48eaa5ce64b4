"""A folder that the driver and all executors of a run can read and write."""

import re
import uuid
from collections.abc import Collection
from dataclasses import dataclass

from w2v_spark import storage

_OWN_FOLDER = re.compile(r"(?P<folder>(?P<kind>[a-z]+)-[0-9a-f]{32})/")


@dataclass(frozen=True)
class WorkFolder:
    """`uri` is an absolute path or a URI, which PyArrow opens since executors have nothing else."""

    uri: str

    def new(self, kind: str) -> str:
        """A subfolder that nothing has used, so that no task meets an earlier attempt's files."""
        return storage.join(self.uri, f"{kind}-{uuid.uuid4().hex}")

    def find(self, subfolder: str) -> str | None:
        """Its URI if it lies in this folder, whether or not it is given with credentials."""
        own = storage.join(self.uri, subfolder.partition("?")[0].rpartition("/")[2])
        return own if storage.redact(own) == storage.redact(subfolder) else None

    def sweep(self, kind: str | None = None, spared: Collection[str] = ()) -> None:
        """Delete the subfolders of this kind or of all, and the folder if that empties it."""
        with storage.arrow_only():
            names = list(storage.list_files(self.uri))
            found = (_OWN_FOLDER.match(name) for name in names)
            own = {each["folder"] for each in found if each and kind in (None, each["kind"])}
            for folder in {storage.join(self.uri, name) for name in own} - set(
                map(self.find, spared)
            ):
                storage.delete(folder)
            if not storage.list_files(self.uri):
                storage.delete(self.uri)


def discard(folder: str) -> None:
    with storage.arrow_only():
        storage.delete(folder)
