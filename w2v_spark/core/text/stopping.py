"""Finding the stop words that are runs of tokens, such as `don t` and `sử dụng`."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Bools, ranges
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.text.buffers import places_in, strings, to_arrow


class StopPhrases:
    """A trie of the phrases, which is walked from every token at once.

    Node 0 is the root. Node `i + 1` is reached by `_edges[i]`, a parent and a word in one number.
    """

    def __init__(self, phrases: Iterable[Sequence[str]]) -> None:
        words: dict[str, int] = {}
        nodes: dict[int, int] = {}
        last_nodes = []
        for phrase in phrases:
            node = 0
            for word in phrase:
                edge = node << 32 | words.setdefault(word, len(words))
                node = nodes.setdefault(edge, len(nodes) + 1)
            last_nodes.append(node)
        self._words = strings(words)
        self._edges = to_arrow(np.array(list(nodes), np.int64))
        self._ends_phrase = np.isin(np.arange(len(nodes) + 1), last_nodes)

    def cover(self, words: pa.Array, sentences: Sentences) -> Bools:
        """Whether each token lies in a phrase. The sentences' ids index `words`."""
        ids = places_in(words, self._words).take(sentences.ids)
        covered = np.zeros(len(ids), np.bool_)
        starts = np.flatnonzero(ids >= 0)
        room = sentences.offsets[np.searchsorted(sentences.offsets, starts, "right")] - starts
        nodes, length = np.zeros(len(starts), np.int64), 0
        while len(starts):
            # A word of no phrase has the id -1, which makes an edge that no node has.
            edges = nodes << 32 | ids[starts + length]
            nodes = places_in(to_arrow(edges), self._edges).astype(np.int64) + 1
            length += 1
            found = starts[self._ends_phrase[nodes]]
            covered[ranges(found, np.full(len(found), length))] = True
            going = (nodes > 0) & (room > length)
            starts, room, nodes = starts[going], room[going], nodes[going]
        return covered
