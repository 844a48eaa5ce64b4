"""From scored candidates to a list: the rules, then the best, then caps and variety."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Bools, Floats, Ints
from w2v_spark.core.ranking import best_keys, pack, unpack
from w2v_spark.model.recommend.rules import Rules
from w2v_spark.model.recommend.scored import Scored

# Variety chooses among so many more items than it lists.
SPARE_ITEMS = 40
# At a variety of 1, a cosine of 1 to a listed item takes this from the log of a score.
LIKENESS_COST = 12.0


@dataclass(frozen=True, eq=False)
class Reranker:
    """`best_sellers` has all items by their `shares` of sales. `unit` has vectors of length 1."""

    best_sellers: Ints
    shares: Floats
    unit: Floats

    def listed(self, scored: Scored, asked: Ints, k: int, rules: Rules) -> tuple[Ints, Floats]:
        passes = rules.passing(asked)
        if not (rules.variety or rules.caps):
            return self._best(scored, asked, k, passes)
        ids: list[int] = []
        scores: list[float] = []

        def has_room(offered: Ints) -> Bools:
            room = ~np.isin(offered, ids)
            for groups, most in rules.caps:
                taken, sizes = np.unique(groups[ids], return_counts=True)
                room &= ~np.isin(groups[offered], taken[(sizes >= most) & (taken >= 0)])
            return room

        while len(ids) < k:
            pool, own = self._best(
                scored, asked, k + SPARE_ITEMS, lambda i: passes(i) & has_room(i)
            )
            if not len(pool):
                break
            vectors, values = self.unit[pool], np.log(own.astype(float).clip(1e-300))
            likeness = (vectors @ self.unit[ids].T).max(axis=1, initial=0)
            while len(ids) < k and (room := has_room(pool)).any():
                worth = values - LIKENESS_COST * rules.variety * likeness
                best = int(np.where(room, worth, -np.inf).argmax())
                ids.append(int(pool[best]))
                scores.append(float(own[best]))
                likeness = np.maximum(likeness, vectors @ vectors[best])
        return np.array(ids, np.int64), np.array(scores, np.float32)

    def _best(
        self, scored: Scored, asked: Ints, k: int, passes: Callable[[Ints], Bools]
    ) -> tuple[Ints, Floats]:
        """The `k` best that pass. Where the candidates run out, best sellers follow."""
        passed = passes(scored.ids)
        keys = best_keys(pack(scored.scores[passed], scored.ids[passed])[None], k)[0]
        ids, scores = unpack(keys)
        start, step = 0, 4 * k
        while len(ids) < k and start < len(self.best_sellers):
            more = self.best_sellers[start : start + step]
            more = more[passes(more) & ~np.isin(more, scored.ids) & ~np.isin(more, asked)]
            more = more[: k - len(ids)]
            ids = np.append(ids, more)
            scores = np.append(scores, (scored.floor * self.shares[more]).astype(np.float32))
            start, step = start + step, 4 * step
        return ids, scores
