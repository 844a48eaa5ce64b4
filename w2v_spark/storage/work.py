"""A folder that the driver and all executors of a run can read and write."""

import errno
import os
import re
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from w2v_spark import storage

_OWN_FOLDER = re.compile(r"(?P<folder>(?P<kind>[a-z]+)-[0-9a-f]{32})/")


@dataclass(frozen=True)
class WorkFolder:
    """`uri` is an absolute path or a URI, which PyArrow opens since executors have nothing else."""

    uri: str

    def new(self, kind: str) -> str:
        """A subfolder that nothing has used, so that no task meets an earlier attempt's files."""
        return storage.join(self.uri, f"{kind}-{uuid.uuid4().hex}")

    def own(self, subfolder: str) -> str:
        """The subfolder of that name here. A path to it may have been spelt otherwise before."""
        return storage.join(self.uri, subfolder.partition("?")[0].rpartition("/")[2])

    def sweep(self, kind: str | None = None, spared: Collection[str] = ()) -> None:
        """Delete the subfolders of this kind or of all, and the folder if that empties it."""
        with storage.arrow_only():
            names = list(storage.list_files(self.uri))
            found = (_OWN_FOLDER.match(name) for name in names)
            own = {each["folder"] for each in found if each and kind in (None, each["kind"])}
            for folder in {storage.join(self.uri, name) for name in own} - set(
                map(self.own, spared)
            ):
                storage.delete(folder)
            if not storage.list_files(self.uri):
                storage.delete(self.uri)


def discard(folder: str) -> None:
    with storage.arrow_only():
        storage.delete(folder)


def discard_left(subfolder: str) -> None:
    """Delete a local subfolder that an earlier attempt made, and its folder if that empties it."""
    path = Path(subfolder)
    if not storage.is_remote(subfolder) and _OWN_FOLDER.fullmatch(f"{path.name}/"):
        with suppress(OSError):
            discard(subfolder)
            path.parent.rmdir()


@contextmanager
def work_file(uri: str) -> Iterator[pa.NativeFile]:
    """A new file in a work folder. A failure to write it names the place."""
    try:
        with storage.arrow_only(), storage.writer(uri) as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        folder = storage.redact(uri).partition("?")[0].rsplit("/", 2)[0]
        raise OSError(
            f"Cannot write to {folder}: {os.strerror(error.errno)}. Make room there, or name "
            "another place with SPARK_LOCAL_DIRS or --work-dir."
        ) from None
