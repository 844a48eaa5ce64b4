"""Joining the tokens of a phrase into one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from w2v_spark.core.arrays import Bools, Floats, Hashes, Ints, ranges
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.buffers import places_in, strings, to_arrow, to_numpy
from w2v_spark.core.text.pairs import Lexicon, pack, unpack

_PARTS = ("first", "connector", "second_connector", "last")


@dataclass(frozen=True, eq=False)
class Phrases:
    """A row of `table` joins `first`, up to two connectors and `last` into `phrase`, in a `pass`.

    The table also has each phrase's `count` and `score`.
    """

    table: pa.Table

    @classmethod
    def from_pairs(
        cls, lexicon: Lexicon, keys: Hashes, counts: Ints, scores: Floats, number: int
    ) -> "Phrases":
        """The phrases of one pass, best first."""
        sources = (lexicon.words, lexicon.connectors, lexicon.connectors, lexicon.words)
        parts = {
            name: source.take(pa.array(ids, mask=ids < 0))
            for name, source, ids in zip(_PARTS, sources, unpack(keys), strict=True)
        }
        phrases = pc.binary_join_element_wise(
            *parts.values(), strings("_")[0], null_handling="skip"
        )
        passes = np.full(len(keys), number, np.int32)
        columns = {"phrase": phrases, "count": counts, "score": scores, "pass": passes} | parts
        order = [("score", "descending"), *((name, "ascending") for name in _PARTS)]
        return cls(pa.table(columns).sort_by(order))

    def apply(self, block: TokenBlock) -> TokenBlock:
        """Join the phrases of each pass in turn. Of two that overlap, the higher score wins."""
        for one_pass in self._passes:
            block = one_pass.apply(block)
        return block

    @cached_property
    def _passes(self) -> list["_Pass"]:
        numbers = to_numpy(self.table["pass"])
        rows = (np.flatnonzero(numbers == number) for number in np.unique(numbers))
        return [_Pass(self.table.take(to_arrow(chosen))) for chosen in rows]


class _Pass:
    def __init__(self, table: pa.Table) -> None:
        self.phrases, first, one, two, last = (
            table[name].cast(pa.large_string()).combine_chunks() for name in ("phrase", *_PARTS)
        )
        words = pc.unique(pa.concat_arrays([first, last]))
        connectors = pc.unique(pa.concat_arrays([one, two])).drop_null()
        self.lexicon = Lexicon(words, connectors)
        self.keys = pack(
            places_in(first, words),
            places_in(one, connectors),
            places_in(two, connectors),
            places_in(last, words),
        )
        self.scores = to_numpy(table["score"])

    def apply(self, block: TokenBlock) -> TokenBlock:
        keys, starts, ends = self.lexicon.pairs_in(block)
        rows = places_in(to_arrow(keys), to_arrow(self.keys))
        found = np.flatnonzero(rows >= 0)
        found = found[_winners(starts[found], ends[found], self.scores[rows[found]])]
        starts, ends = starts[found], ends[found]
        used, places = np.unique(rows[found], return_inverse=True)

        ids = block.sentences.ids.copy()
        ids[starts] = len(block.words) + places
        kept = np.ones(len(ids), np.bool_)
        kept[ranges(starts + 1, ends - starts)] = False
        # The corpus may already hold a token that is spelt like a phrase.
        words = pa.concat_arrays([block.words, self.phrases.take(to_arrow(used))])
        return TokenBlock.merging(words, Sentences(ids, block.sentences.offsets).keep_tokens(kept))


def _winners(starts: Ints, ends: Ints, scores: Floats) -> Bools:
    """Which pairs to join, when a pair may share its last token with the next one."""
    won = np.zeros(len(starts), np.bool_)
    undecided = np.arange(len(starts))
    while len(undecided):
        overlaps = ends[undecided[:-1]] == starts[undecided[1:]]
        rise = np.diff(scores[undecided])
        # Along a run of equal scores every other pair wins, so that "a a a a ..." takes one step.
        places = np.arange(len(undecided))
        run_starts = np.maximum.accumulate(places * np.append(True, ~overlaps | (rise != 0)))
        next_wins = (rise > 0) | ((rise == 0) & ((places - run_starts)[1:] % 2 == 0))
        wins = ~np.append(overlaps & next_wins, False) & ~np.append(False, overlaps & ~next_wins)
        loses = np.append(overlaps & wins[1:], False) | np.append(False, overlaps & wins[:-1])
        won[undecided[wins]] = True
        undecided = undecided[~wins & ~loses]
    return won
