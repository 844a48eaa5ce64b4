"""The rows that a replica was sent. It reads them twice: to start, and to work out its changes."""

import pickle
from tempfile import SpooledTemporaryFile
from threading import Lock

from w2v_spark.core.merge.deltas import SentRows
from w2v_spark.core.plan.footprint import SPOOLED_BYTES


class Spool:
    """Append each block's rows, then read them from any thread. `close` frees them."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(SPOOLED_BYTES)  # noqa: SIM115
        self._starts, self._lock = list[int](), Lock()

    def append(self, rows: SentRows) -> None:
        self._starts.append(self._file.tell())
        pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)

    def close(self) -> None:
        self._file.close()

    def read(self, place: int) -> SentRows:
        with self._lock:
            self._file.seek(self._starts[place])
            rows: SentRows = pickle.load(self._file)
        return rows
