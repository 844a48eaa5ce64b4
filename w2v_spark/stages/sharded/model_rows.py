"""A large model's vectors and partners, as rows that a join can fetch."""

from dataclasses import dataclass
from itertools import starmap

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from w2v_spark.core.arrays import Floats, Ints, runs
from w2v_spark.core.text.buffers import from_bytes, to_bytes
from w2v_spark.model.matrices import Rows, stretches
from w2v_spark.model.recommend.partners import Partners
from w2v_spark.spark.joins import Fetched, ShardedRows

_STRETCH_PARTNERS = 1 << 20


def sharded_vectors(spark: SparkSession, matrix: Rows) -> ShardedRows:
    parts = ((start, _binary(rows, np.arange(len(rows) + 1))) for start, rows in stretches(matrix))
    return ShardedRows.of(spark, parts, 4 * matrix.shape[0] * matrix.shape[1])


@dataclass(frozen=True, eq=False)
class FetchedVectors:
    """Gives the vectors of any ids that were fetched."""

    fetched: Fetched
    dim: int

    def __getitem__(self, ids: Ints) -> Floats:
        vectors = to_bytes(self.fetched.rows)[0].view(np.float32).reshape(-1, self.dim)
        places = np.searchsorted(self.fetched.ids, ids)
        assert np.array_equal(self.fetched.ids[places], ids)
        return vectors[places]


def sharded_partners(spark: SparkSession, partners: Partners) -> ShardedRows:
    """An item's value has an id and the signals for each of its partners, in 4 bytes each."""

    def stretch(start: int, stop: int) -> tuple[int, pa.Array]:
        offsets = partners.offsets[start : stop + 1]
        rows = slice(offsets[0], offsets[-1])
        numbers = np.column_stack([partners.ids[rows], partners.signals[rows].view(np.int32)])
        return start, _binary(numbers, offsets - offsets[0])

    parts = starmap(stretch, runs(np.diff(partners.offsets), _STRETCH_PARTNERS))
    return ShardedRows.of(spark, parts, partners.ids.nbytes + partners.signals.nbytes)


def fetched_partners(fetched: Fetched, names: list[str]) -> Partners:
    data, offsets = to_bytes(fetched.rows)
    numbers = data.view(np.int32).reshape(-1, 1 + len(names))
    signals = numbers[:, 1:].copy().view(np.float32)
    return Partners(names, offsets // (4 + 4 * len(names)), numbers[:, 0], signals, fetched.ids)


def _binary(matrix: Floats | Ints, offsets: Ints) -> pa.Array:
    """A value for each run of rows."""
    data = np.ascontiguousarray(matrix).reshape(-1).view(np.uint8)
    return from_bytes(data, 4 * matrix.shape[1] * offsets).view(pa.large_binary())
