"""fastText's character n-grams, each hashed to a row of its table."""

from collections.abc import Sequence

import numpy as np

from w2v_spark.core.arrays import offsets_of
from w2v_spark.core.sentences import Sentences

_FNV_OFFSET, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)


def hashed_ngrams(words: Sequence[bytes], shortest: int, longest: int, buckets: int) -> Sentences:
    """For each UTF-8 word, the rows of the n-grams of `<word>`. A lone bracket is no n-gram."""
    data = np.frombuffer(b"".join(b"<%s>" % word for word in words), np.uint8)
    bounds = offsets_of([len(word) + 2 for word in words])
    # fastText hashes signed bytes, unlike the usual FNV-1a.
    signed = data.view(np.int8).astype(np.uint32)
    opens_character = np.append(data & 0xC0 != 0x80, True)

    # An n-gram grows from every character at once, a byte at each turn.
    starts = np.flatnonzero(opens_character[:-1])
    owners = np.searchsorted(bounds, starts, "right") - 1
    ends, sizes, hashes = starts, np.zeros_like(starts), np.full(len(starts), _FNV_OFFSET)
    found_owners, found_hashes = [owners[:0]], [hashes[:0]]
    while len(ends):
        hashes, ends = (hashes ^ signed[ends]) * _FNV_PRIME, ends + 1
        is_whole, at_end = opens_character[ends], ends == bounds[owners + 1]
        sizes = sizes + is_whole
        is_bracket = (sizes == 1) & (at_end | (starts == bounds[owners]))
        counted = is_whole & (sizes >= shortest) & ~is_bracket
        found_owners.append(owners[counted])
        found_hashes.append(hashes[counted])
        going = ~at_end & (sizes < longest)
        starts, ends, owners, sizes, hashes = (
            values[going] for values in (starts, ends, owners, sizes, hashes)
        )
    owners = np.concatenate(found_owners)
    rows = np.concatenate(found_hashes)[np.argsort(owners, kind="stable")] % np.uint32(buckets)
    return Sentences.from_lengths(rows, np.bincount(owners, minlength=len(words)))
