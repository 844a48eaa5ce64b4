"""The one way from queries to lists, for a single basket, a bulk job and a holdout alike."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.errors import UserError
from w2v_spark.model.contents import Contents
from w2v_spark.model.recommend import partners
from w2v_spark.model.recommend.queries import Query
from w2v_spark.model.recommend.rerank import Reranker
from w2v_spark.model.recommend.rules import Rules
from w2v_spark.model.recommend.score import PartnerScore
from w2v_spark.model.recommend.scored import NO_VOTER, Scored
from w2v_spark.model.recommend.votes import Votes

_NO_RULES = Rules()
_NOTHING_KNOWN = Scored(
    np.zeros(0, np.int64), np.zeros(0), 1.0, lambda ids: np.full(len(ids), NO_VOTER)
)


class Ranked(NamedTuple):
    """A row for each query. One that runs out of items ends in ids of -1."""

    ids: Ints
    scores: Floats
    reasons: Ints


@dataclass(frozen=True, eq=False)
class Recommender:
    score: PartnerScore | Votes
    reranker: Reranker

    @classmethod
    def of(
        cls, model: Contents, popularity: float | None = None, history: bool = False
    ) -> "Recommender":
        """With the model's weights for baskets, or for histories. Without partners, by votes."""
        if popularity is not None and not (math.isfinite(popularity) and 0 <= popularity <= 2):
            raise UserError(f"--popularity cannot be {popularity}. Give a number from 0 to 2.")
        kind = PartnerScore if partners.TABLE in model.tables else Votes
        score, counts = kind.of(model, popularity, history), model.counts
        best_sellers = np.argsort(-counts, kind="stable")
        return cls(score, Reranker(best_sellers, counts / max(1, counts.sum()), score.unit))

    def rank(self, query: Query, k: int, rules: Rules = _NO_RULES) -> Ranked:
        baskets = query.items
        shape = len(baskets), min(k, len(self.reranker.shares))
        ranked = Ranked(np.full(shape, -1), np.zeros(shape, np.float32), np.full(shape, NO_VOTER))

        def fill(rows: int | Ints, scored: Scored, asked: Ints) -> None:
            ids, scores = self.reranker.listed(scored, asked, shape[1], rules)
            for column, values in zip(ranked, (ids, scores, scored.reasons(ids)), strict=True):
                column[rows, : len(ids)] = values

        filled = np.flatnonzero(baskets.lengths)
        answers = self.score.each(query.take(filled), rules.repeats)
        for row, scored in zip(filled.tolist(), answers, strict=True):
            fill(row, scored, baskets.ids[baskets.offsets[row] : baskets.offsets[row + 1]])
        if rules.fallback and len(filled) < len(baskets):
            fill(np.flatnonzero(baskets.lengths == 0), _NOTHING_KNOWN, baskets.ids[:0])
        return ranked
