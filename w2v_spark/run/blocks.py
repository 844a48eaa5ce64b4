"""The parameters as a file for each row block, to be read a block at a time."""

import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from w2v_spark import storage
from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.parameters import Layout
from w2v_spark.core.text.buffers import to_bytes
from w2v_spark.storage.work import work_file

_delivered: ContextVar[Mapping[int, Floats] | None] = ContextVar("delivered", default=None)


class _DamagedError(OSError):
    pass


@dataclass(frozen=True, eq=False)
class StoredBlocks:
    """`files` has each block's name in the folder, and the CRC-32 of its numbers.

    A file is bare float32, or, where Spark wrote it, Parquet with those bytes in numbered pieces.
    """

    layout: Layout
    folder: str
    files: list[tuple[str, int]]

    @classmethod
    def copy_of(
        cls, source: "Floats | StoredBlocks", layout: Layout, folder: str
    ) -> "StoredBlocks":
        def block(number: int) -> Floats:
            if isinstance(source, StoredBlocks):
                return source.block(number)
            return source[layout.blocks[number]]

        numbers = range(len(layout.blocks))
        return cls(layout, folder, [write_block(folder, at, block(at)) for at in numbers])

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.rows, self.layout.dim

    def block(self, number: int) -> Floats:
        """A damaged or missing file raises `OSError`."""
        if (delivered := _delivered.get()) is not None:
            return delivered[number]
        with storage.reader(storage.join(self.folder, self.files[number][0])) as file:
            content = np.empty(file.size(), np.uint8).data
            return self.decode(number, content[: file.readinto(content)])

    def decode(self, number: int, content: memoryview) -> Floats:
        """The block whose file has this content. It is writable if the content is."""
        block, (name, checksum) = self.layout.blocks[number], self.files[number]
        numbers = _joined_pieces(content) if name.endswith(".parquet") else content
        size = 4 * (block.stop - block.start) * self.layout.dim
        if len(numbers) != size or zlib.crc32(numbers) != checksum:
            raise _DamagedError(f"{storage.redact(storage.join(self.folder, name))} is damaged")
        return np.frombuffer(numbers, "<f4").reshape(-1, self.layout.dim)

    def are_whole(self) -> bool:
        if len(self.files) != len(self.layout.blocks):
            return False
        try:
            for number in range(len(self.files)):
                self.block(number)
        except (FileNotFoundError, _DamagedError):
            return False
        return True

    def rows(self, start: int, stop: int) -> Floats:
        rows = np.empty((stop - start, self.layout.dim), np.float32)
        for number in self.layout.blocks_between(start, stop):
            block = self.layout.blocks[number]
            first, last = max(start, block.start), min(stop, block.stop)
            within = slice(first - block.start, last - block.start)
            rows[first - start : last - start] = self.block(number)[within]
        return rows


@contextmanager
def delivering(blocks: Mapping[int, Floats] | None) -> Iterator[None]:
    """Stored blocks come from here meanwhile, since a task cannot open a remote folder."""
    token = _delivered.set(blocks)
    try:
        yield
    finally:
        _delivered.reset(token)


def write_block(folder: str, number: int, rows: Floats) -> tuple[str, int]:
    # A name of its own, since Spark may run two attempts at a task at once.
    name = f"{number:04}-{uuid.uuid4().hex[:8]}.f32"
    content = bytes_of(rows)
    with work_file(storage.join(folder, name)) as file:
        file.write(content)
    return name, zlib.crc32(content)


def bytes_of(rows: Floats) -> memoryview:
    return np.ascontiguousarray(rows, "<f4").data.cast("B")


def _joined_pieces(content: memoryview) -> memoryview:
    """Empty where the file is no longer Parquet."""
    try:
        table = pq.ParquetFile(pa.BufferReader(pa.py_buffer(content))).read().sort_by("piece")
        return to_bytes(table["data"].combine_chunks())[0].copy().data
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return memoryview(b"")
