"""Fitting the score's weights to baskets that the model has not seen."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.sentences import Sentences
from w2v_spark.model.contents import Contents
from w2v_spark.model.recommend.votes import Scoring, vote_weights
from w2v_spark.model.search import unit_rows

# Only the commonest items take part, which bounds the memory and the time.
FIT_ITEMS = 5000
FIT_PLACES = 10
# The values that each weight may take. They include those of `Scoring`.
_LADDERS = {
    "decay": (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0),
    "trend": (0.0, 0.25, 0.5, 1.0),
    "likeness": (0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 9.0, 13.0),
    "popularity": (0.0, 0.25, 0.5, 0.65, 0.8, 1.0, 1.2, 1.5, 2.0),
    "sharpness": (0.25, 0.35, 0.5, 0.7, 1.0, 1.5, 2.0, 3.0),
}
# A smaller gain than this share is taken for noise.
_LEAST_GAIN = 0.001


@dataclass(frozen=True, eq=False)
class Questions:
    """For each query, the items that it should find. Histories have `ages`, as in `rank`."""

    queries: Sentences
    wanted: Sentences
    ages: Ints | None = None


class Fit:
    """A model and questions on its first `FIT_ITEMS` rows, ready to try many weights."""

    def __init__(self, model: Contents, questions: Questions) -> None:
        assert model.output_vectors is not None
        self._model, self._questions = model, questions
        self._voters, self._columns = np.unique(questions.queries.ids, return_inverse=True)
        inputs = model.vectors[:FIT_ITEMS]
        unit = unit_rows(inputs)
        self._products = inputs[self._voters] @ model.output_vectors[:FIT_ITEMS].T
        self._cosines = unit[self._voters] @ unit.T

    def best(self, start: Scoring, fixed: Collection[str]) -> tuple[Scoring, Ints]:
        """Climb one weight at a time. Returns the weights, and each wanted item's place from 0."""
        shares, votes = cache(self._shares), lru_cache(1)(self._votes)

        @cache
        def places(scoring: Scoring) -> Ints:
            return self._places(
                shares(scoring.decay) @ votes(dataclasses.replace(scoring, decay=1))
            )

        best, settled = start, None
        while best != settled:
            settled = best
            for name in (name for name in _LADDERS if name not in fixed):
                here = getattr(best, name)
                above = [value for value in _LADDERS[name] if value > here]
                below = [value for value in _LADDERS[name][::-1] if value < here]
                for values in (above, below):
                    for value in values:
                        tried = dataclasses.replace(best, **{name: value})
                        if gain(places(tried)) <= (1 + _LEAST_GAIN) * gain(places(best)):
                            break
                        best = tried
                    if getattr(best, name) != here:
                        break
        return best, places(best)

    def _shares(self, decay: float) -> Any:
        from scipy.sparse import csr_array

        queries = self._questions.queries
        weights = vote_weights(queries, decay, ages=self._questions.ages)
        shape = len(queries), len(self._voters)
        return csr_array((weights, self._columns, queries.offsets), shape)

    def _votes(self, scoring: Scoring) -> Floats:
        votes: Floats = np.float32(scoring.sharpness) * self._products
        votes += np.float32(scoring.likeness) * self._cosines
        votes += scoring.bias(self._model)[:FIT_ITEMS].astype(np.float32)
        votes[np.arange(len(votes)), self._voters] = -np.inf
        votes -= votes.max(axis=1, keepdims=True)
        np.exp(votes, out=votes)
        votes /= votes.sum(axis=1, keepdims=True)
        return votes

    def _places(self, scores: Floats) -> Ints:
        queries, wanted = self._questions.queries, self._questions.wanted
        scores[queries.sentence_of_token, queries.ids] = -1
        pairs = zip(wanted.sentence_of_token.tolist(), wanted.ids.tolist(), strict=True)
        return np.array([np.count_nonzero(scores[q] >= scores[q, item]) - 1 for q, item in pairs])


def gain(places: Ints) -> float:
    """The hit rate with a soft edge, which takes fewer questions to tell two scores apart."""
    return float(np.mean(1 / (1 + (places / FIT_PLACES) ** 2)))
