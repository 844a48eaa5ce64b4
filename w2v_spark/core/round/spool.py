"""Values that wait in a task: in memory while they are few, and then on its local disk."""

import pickle
from tempfile import SpooledTemporaryFile
from threading import Lock
from typing import Generic, TypeVar

from w2v_spark.core.plan.footprint import SPOOLED_BYTES

T = TypeVar("T")


class Spool(Generic[T]):
    """Append the values, then read them from any thread. `close` frees them."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(SPOOLED_BYTES)  # noqa: SIM115
        self._starts, self._lock = list[int](), Lock()

    def __len__(self) -> int:
        return len(self._starts)

    def append(self, value: T) -> None:
        self._starts.append(self._file.tell())
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)

    def close(self) -> None:
        self._file.close()

    def read(self, place: int) -> T:
        with self._lock:
            self._file.seek(self._starts[place])
            value: T = pickle.load(self._file)
        return value
