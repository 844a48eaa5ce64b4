"""The words of a model, ranked by count."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from w2v_spark.core.arrays import Ints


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
        return cls(words, top["count"].to_numpy().astype(np.int64))

    def __len__(self) -> int:
        return len(self.counts)

    def to_table(self) -> pa.Table:
        return pa.table({"word": self.words, "count": self.counts})

    def ids_of(self, words: pa.Array) -> Ints:
        """The id of each of these distinct words, or -1."""
        # Arrow hashes the value set on each call, so make that the block's words, not ours.
        places = pc.index_in(self.words, value_set=words.cast(pa.large_string()))
        places = places.fill_null(len(words)).to_numpy()
        ids = np.full(len(words) + 1, -1, np.int32)
        ids[places] = np.arange(len(self), dtype=np.int32)
        return ids[:-1]
