"""Files in which a run's tasks leave Python values for one another, each under a key.

They live only as long as the run, which alone reads them.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from w2v_spark import storage
from w2v_spark.storage.work import work_file

# Arrays are used where they lie, so each starts on a cache line.
_ALIGNMENT = 64
# An object store is slow to answer, so it is asked for this many values at once.
_REQUESTS = 16


@dataclass(frozen=True, eq=False)
class Bundle:
    """The value of `keys[i]` lies from `offsets[i]` to `offsets[i + 1]` in the file."""

    uri: str
    keys: NDArray[np.int64]
    offsets: NDArray[np.int64]

    @classmethod
    def write(cls, uri: str, items: Iterable[tuple[int, Any]]) -> "Bundle":
        keys, offsets = [], [0]
        with work_file(uri) as file:
            for key, value in items:
                keys.append(key)
                offsets.append(offsets[-1] + sum(map(file.write, _pieces(value))))
        return cls(uri, np.array(keys, np.int64), np.array(offsets, np.int64))

    @classmethod
    def empty(cls) -> "Bundle":
        return cls("", np.zeros(0, np.int64), np.zeros(1, np.int64))

    def read(self, place: int) -> Any:
        start, stop = self.offsets[place : place + 2].tolist()
        content = np.empty(stop - start, np.uint8).data
        with _opened(self.uri) as file:
            file.seek(start)
            if file.readinto(content) < len(content):
                raise OSError(f"{storage.redact(self.uri)} was cut short during the run")
        return _value(content)


def read_bundles(bundles: Sequence[Bundle], keys: range) -> Iterator[tuple[int, Any]]:
    """The items under these consecutive keys, by key and then in the order of their writing."""
    found = [
        (int(bundle.keys[place]), number, int(place))
        for number, bundle in enumerate(bundles)
        for place in np.flatnonzero((bundle.keys >= keys.start) & (bundle.keys < keys.stop))
    ]
    found.sort()

    def item(entry: tuple[int, int, int]) -> tuple[int, Any]:
        key, number, place = entry
        return key, bundles[number].read(place)

    if not found or not storage.is_remote(bundles[found[0][1]].uri):
        yield from map(item, found)
        return
    with ThreadPoolExecutor(_REQUESTS) as threads:
        for first in range(0, len(found), _REQUESTS):
            yield from threads.map(item, found[first : first + _REQUESTS])


@contextmanager
def _opened(uri: str) -> Iterator[Any]:
    if storage.is_remote(uri):
        with storage.arrow_only(), storage.reader(uri) as file:
            yield file
    else:
        # A merge opens thousands of files, and Arrow takes several times as long over a local one.
        with storage.local_path(uri).open("rb") as file:
            yield file


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    """The number of parts and their sizes, the pickle, and its arrays, which are not copied."""
    arrays: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(value, 5, buffer_callback=arrays.append))]
    parts += [array.raw() for array in arrays]
    sizes = np.array([len(parts), *map(len, parts)], np.int64).tobytes()
    for part in (memoryview(sizes), *parts):
        yield from filter(len, (part, bytes(-len(part) % _ALIGNMENT)))


def _value(content: memoryview) -> Any:
    count = int(np.frombuffer(content, np.int64, 1)[0])
    parts, start = [], 0
    for size in (8 * (count + 1), *np.frombuffer(content, np.int64, count, 8).tolist()):
        parts.append(content[start : start + size])
        start += size + -size % _ALIGNMENT
    return pickle.loads(parts[1], buffers=parts[2:])
