"""The parameters as a file for each row block, which any process reads a block at a time."""

import uuid
import zlib
from dataclasses import dataclass

import numpy as np

from w2v_spark import storage
from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.parameters import Layout
from w2v_spark.storage.work import work_file


class _DamagedError(OSError):
    pass


@dataclass(frozen=True, eq=False)
class StoredBlocks:
    """`files` has each block's name in the folder and its CRC-32. A file is bare float32."""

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
        block, (name, checksum) = self.layout.blocks[number], self.files[number]
        rows = np.empty((block.stop - block.start, self.layout.dim), "<f4")
        uri = storage.join(self.folder, name)
        with storage.arrow_only(), storage.reader(uri) as file:
            size = file.readinto(rows.data.cast("B"))
        if size != rows.nbytes or zlib.crc32(rows.data) != checksum:
            raise _DamagedError(f"{storage.redact(uri)} is damaged")
        return rows

    def are_whole(self) -> bool:
        try:
            for number in range(len(self.files)):
                self.block(number)
        except (FileNotFoundError, _DamagedError):
            return False
        return len(self.files) == len(self.layout.blocks)

    def rows(self, start: int, stop: int) -> Floats:
        rows = np.empty((stop - start, self.layout.dim), np.float32)
        for number, block in enumerate(self.layout.blocks):
            first, last = max(start, block.start), min(stop, block.stop)
            if first < last:
                within = slice(first - block.start, last - block.start)
                rows[first - start : last - start] = self.block(number)[within]
        return rows


def write_block(folder: str, number: int, rows: Floats) -> tuple[str, int]:
    # A name of its own, since Spark may run two attempts at a task at once.
    name, content = (
        f"{number:04}-{uuid.uuid4().hex[:8]}.f32",
        np.ascontiguousarray(rows, "<f4").data,
    )
    with work_file(storage.join(folder, name)) as file:
        file.write(content.cast("B"))
    return name, zlib.crc32(content)
