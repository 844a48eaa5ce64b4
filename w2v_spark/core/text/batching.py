"""Regrouping rows into batches of bounded size, whether they are titles or whole books."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Ints
from w2v_spark.core.text.buffers import from_bytes, to_arrow, to_bytes, to_numpy
from w2v_spark.core.text.tokenizers import holds_lists

# Both limits come to about a million tokens.
BATCH_BYTES = 2**22
BATCH_TOKENS = 2**20


def bounded_batches(columns: Iterable[pa.Array], separator: str) -> Iterator[tuple[pa.Array, bool]]:
    """Each batch of binaries or lists, and whether it continues the last row of the one before.

    A row that is too long for a batch is cut after a `separator`, by its own content alone.
    """
    waiting: list[pa.Array] = []
    waiting_size = 0
    for column in columns:
        limit = BATCH_TOKENS if holds_lists(column) else BATCH_BYTES
        offsets = _offsets(column)
        start = 0
        while start < len(column):
            stop = int(np.searchsorted(offsets, offsets[start] + limit - waiting_size, "right")) - 1
            if stop > start:
                waiting.append(column[start:stop])
                waiting_size += offsets[stop] - offsets[start]
            elif waiting:
                yield pa.concat_arrays(waiting), False
                waiting, waiting_size = [], 0
            else:
                for number, piece in enumerate(_cut(column[start : start + 1], limit, separator)):
                    yield piece, number > 0
                stop += 1
            start = max(start, stop)
    if waiting:
        yield pa.concat_arrays(waiting), False


def _offsets(column: pa.Array) -> Ints:
    offsets = to_numpy(column.offsets) if holds_lists(column) else to_bytes(column)[1]
    # An empty row takes room too.
    return offsets + np.arange(len(offsets))


def _cut(row: pa.Array, limit: int, separator: str) -> Iterator[pa.Array]:
    if holds_lists(row):
        tokens = row.flatten()
        for start in range(0, len(tokens), limit):
            piece = tokens[start : start + limit]
            yield pa.LargeListArray.from_arrays(to_arrow(np.array([0, len(piece)])), piece)
        return
    data, _ = to_bytes(row)
    while len(data):
        size = len(data) if len(data) <= limit else _last_break(data[:limit].tobytes(), separator)
        yield from_bytes(data[:size], np.array([0, size])).view(pa.large_binary())
        data = data[size:]


def _last_break(text: bytes, separator: str) -> int:
    for mark in map(str.encode, (separator, "\n", "\t", "。", "，", ",")):
        if (place := text.rfind(mark)) >= 0:
            return place + len(mark)
    # No word ends here, so just keep the last character whole.
    return len(text.rstrip(bytes(range(0x80, 0xC0)))[:-1]) or len(text)
