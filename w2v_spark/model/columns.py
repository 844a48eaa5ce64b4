"""Matrices as Arrow columns and back, by their buffers."""

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Bools, Floats, offsets_of
from w2v_spark.core.text.buffers import to_arrow, to_numpy

VECTOR = pa.list_(pa.field("element", pa.float32(), nullable=False))


def vector_column(matrix: Floats, present: Bools | None = None) -> pa.Array:
    """A list of float32 for each row, or null where not `present`. Under 2**31 numbers in all."""
    lengths, validity = np.full(len(matrix), matrix.shape[1]), None
    if present is not None and not present.all():
        matrix, lengths = matrix[present], lengths * present
        validity = pa.py_buffer(np.packbits(present, bitorder="little"))
    offsets = pa.py_buffer(offsets_of(lengths).astype(np.int32))
    values = to_arrow(matrix.astype(np.float32, copy=False).ravel())
    return pa.Array.from_buffers(VECTOR, len(lengths), [validity, offsets], children=[values])


def copy_vectors(column: pa.ChunkedArray, matrix: Floats) -> None:
    """Fill the matrix from a column of as many lists. Another shape raises `ValueError`."""
    start = 0
    for chunk in filter(len, column.chunks):
        offsets = to_numpy(chunk.offsets)
        if (np.diff(offsets) != matrix.shape[1]).any():
            raise ValueError(f"not every vector has {matrix.shape[1]} numbers")
        values = to_numpy(chunk.values)[offsets[0] : offsets[-1]]
        matrix[start : start + len(chunk)] = values.reshape(len(chunk), -1)
        start += len(chunk)
