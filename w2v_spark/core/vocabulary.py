"""The words of a model, ranked by count."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Ints
from w2v_spark.core.text.buffers import ids_among, to_arrow, to_numpy


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A word's id is its place in `words`, an Arrow array of large strings."""

    words: pa.Array
    counts: Ints

    @classmethod
    def ranked(cls, counted: pa.Table, limit: int | None = None) -> "Vocabulary":
        """Rank a table of `word` and `count` by falling count, ties by word."""
        top = counted.sort_by([("count", "descending"), ("word", "ascending")]).slice(0, limit)
        words = top["word"].cast(pa.large_string()).combine_chunks()
        return cls(words, to_numpy(top["count"]).astype(np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    def to_table(self) -> pa.Table:
        return pa.table({"word": self.words, "count": to_arrow(self.counts)})

    def ids_of(self, words: pa.Array) -> Ints:
        """The id of each of these distinct words, or -1."""
        return ids_among(self.words, words.cast(pa.large_string()))
