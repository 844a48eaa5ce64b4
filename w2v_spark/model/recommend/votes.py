"""Completing a basket. Each item predicts what is bought with it, and the votes are averaged."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Bools, Floats, Ints
from w2v_spark.core.ranking import POPULARITY, best_keys, pack, unpack
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.sgd.tables import keep_probabilities
from w2v_spark.errors import UserError
from w2v_spark.model.contents import Contents
from w2v_spark.model.manifest import Manifest
from w2v_spark.model.recommend.trends import log_trends
from w2v_spark.model.search import unit_rows

# The most scores held at once, and the most items that vote at once.
_BLOCK_SCORES = 1 << 24
_BLOCK_VOTERS = 256


@dataclass(frozen=True)
class Scoring:
    """The weights of the formula in docs/product2vec.md. The defaults serve where none were fit."""

    sharpness: float = 1.5
    popularity: float = POPULARITY
    # Alike items pool their evidence, which a rare pair lacks.
    likeness: float = 2.0
    # What is left of a vote after each later item or, in a history, each later order.
    decay: float = 1.0
    # At 1, a vote grows in proportion to how much better than usual an item has sold of late.
    trend: float = 0.0

    @classmethod
    def recorded(cls, record: Manifest, history: bool = False) -> "Scoring":
        if stored := (record.history_scoring if history else record.scoring):
            return cls(**stored)
        if history:
            return cls.recorded(record).for_histories()
        given = record.settings.get("popularity")
        return cls() if given is None else cls(popularity=given)

    def for_histories(self) -> "Scoring":
        """A history asks what will sell next. Its votes are wider, to reach past the same order."""
        return Scoring(self.sharpness / 2, self.popularity, self.likeness / 2, decay=0.9, trend=1.0)

    def bias(self, model: Contents) -> Floats:
        """The part of each candidate's logit that is the same for every voter."""
        popular = _sampling_bias(model) + (self.popularity - 1) * np.log(model.assumed_counts)
        bias: Floats = self.sharpness * popular + self.trend * log_trends(model)
        return bias


@dataclass(frozen=True, eq=False)
class Recommender:
    """Item `j` has the logit `query_vectors[i] @ candidate_vectors[j]` in the vote of item `i`."""

    query_vectors: Floats
    candidate_vectors: Floats
    counts: Ints
    decay: float

    @classmethod
    def of(
        cls, model: Contents, popularity: float | None = None, history: bool = False
    ) -> "Recommender":
        """With the model's own weights for baskets, or for customers' histories."""
        scoring = Scoring.recorded(model.record, history)
        if popularity is not None:
            if not (math.isfinite(popularity) and 0 <= popularity <= 2):
                raise UserError(f"--popularity cannot be {popularity}. Give a number from 0 to 2.")
            scoring = dataclasses.replace(scoring, popularity=popularity)
        return cls.weighted(model, scoring)

    @classmethod
    def weighted(cls, model: Contents, scoring: Scoring) -> "Recommender":
        outputs = check_outputs(model)
        # The output vectors were trained against the plain ones, before subwords changed them.
        inputs = model.vectors if model.plain_vectors is None else model.plain_vectors
        unit, ones = unit_rows(inputs), np.ones((len(model), 1))
        queries = [scoring.sharpness * inputs, scoring.likeness * unit, ones]
        candidates = [outputs, unit, scoring.bias(model)[:, None]]
        return cls(
            np.hstack(queries, dtype=np.float32),
            np.hstack(candidates, dtype=np.float32),
            model.counts,
            scoring.decay,
        )

    def rank(
        self,
        baskets: Sentences,
        k: int,
        weights: Floats | None = None,
        ages: Ints | None = None,
        *,
        allowed: Bools | None = None,
        fallback: bool = False,
    ) -> tuple[Ints, Floats]:
        """The ids and scores of the `k` best allowed items that each basket lacks, then -1.

        `weights` and `ages` have an entry for each of `baskets.ids`: see `vote_weights`. With
        `fallback`, an empty basket gets the best sellers, scored by their share of all sales.
        """
        size = len(self.counts)
        keys = np.full((len(baskets), min(k, size)), -1, np.int64)
        weights = vote_weights(baskets, self.decay, weights, ages)
        step = max(1, min(_BLOCK_VOTERS, _BLOCK_SCORES // size))
        is_empty = baskets.lengths == 0
        filled = np.flatnonzero(~is_empty)
        for block in baskets.take(filled).batches(step):
            rows, filled = filled[: len(block)], filled[len(block) :]
            own, weights = weights[: len(block.ids)], weights[len(block.ids) :]
            keys[rows] = _best(self._mean_votes(block, own, step), allowed, k)
        if fallback and is_empty.any():
            keys[is_empty] = _best(self.counts[None] / max(1, self.counts.sum()), allowed, k)
        return unpack(keys)

    def log_totals(self, items: Ints) -> Floats:
        """For each item, the number `t` for which its vote for another is `exp(logit - t)`."""
        totals = np.empty(len(items), np.float32)
        step = max(1, min(_BLOCK_VOTERS, _BLOCK_SCORES // len(self.counts)))
        for first in range(0, len(items), step):
            votes, peaks = self._votes(items[first : first + step])
            totals[first : first + step] = peaks + np.log(votes.sum(axis=1))
        return totals

    def _votes(self, voting: Ints) -> tuple[Floats, Floats]:
        """`exp(logit - peak)` for each voter and every other item, and the voters' peaks."""
        votes = self.query_vectors[voting] @ self.candidate_vectors.T
        votes[np.arange(len(voting)), voting] = np.finfo(np.float32).min
        peaks = votes.max(axis=1)
        votes -= peaks[:, None]
        return np.exp(votes, out=votes), peaks

    def _mean_votes(self, baskets: Sentences, weights: Floats, step: int) -> Floats:
        items, columns = np.unique(baskets.ids, return_inverse=True)
        owners = baskets.sentence_of_token
        shares = np.zeros((len(baskets), len(items)), np.float32)
        np.add.at(shares, (owners, columns), weights)
        scores = np.zeros((len(baskets), len(self.counts)), np.float32)
        for first in range(0, len(items), step):
            votes, _ = self._votes(items[first : first + step])
            scores += (shares[:, first : first + step] / votes.sum(axis=1)) @ votes
        scores[owners, baskets.ids] = -1
        return scores


def check_outputs(model: Contents) -> Floats:
    if model.output_vectors is None:
        raise UserError(
            "Completing a basket takes output vectors, and this model has none. "
            "Train with --objective negative, or ask for `similar` items."
        )
    return model.output_vectors


def _sampling_bias(model: Contents) -> Floats:
    """What turns `input @ output` into a log probability, by undoing noise and subsampling."""
    settings, counts = model.record.settings, model.assumed_counts
    is_negative = settings.get("objective", "negative") == "negative"
    power = settings.get("noise_exponent", 0.75) if is_negative else 0
    formula = settings.get("sample_formula", "paper")
    kept = keep_probabilities(counts, settings.get("sample", 0), formula)
    bias: Floats = power * np.log(counts) - np.log(kept)
    return bias


def vote_weights(
    baskets: Sentences, decay: float, weights: Floats | None = None, ages: Ints | None = None
) -> Floats:
    """Each entry's share of its basket's votes.

    Given `weights` (0 or more) hold as they are. `ages` count the orders since each purchase of a
    history. With neither, an item votes once, and its age is the number of items after it.
    """
    owners = baskets.sentence_of_token
    if weights is None and ages is not None:
        newest = np.full(len(baskets), np.iinfo(np.int64).max)
        np.minimum.at(newest, owners, ages)
        weights = np.float64(decay) ** (ages - newest[owners])
    elif weights is None:
        pairs = owners << 32 | baskets.ids
        is_last = np.zeros(len(pairs), bool)
        is_last[::-1][np.unique(pairs[::-1], return_index=True)[1]] = True
        seen = np.cumsum(is_last)
        weights = is_last * np.float64(decay) ** (seen[baskets.offsets[owners + 1] - 1] - seen)
    totals = np.bincount(owners, weights, len(baskets))
    shares: Floats = (weights / np.where(totals > 0, totals, 1)[owners]).astype(np.float32)
    return shares


def _best(scores: Floats, allowed: Bools | None, k: int) -> Ints:
    if allowed is not None:
        scores[:, ~allowed] = -1
    return best_keys(pack(scores, np.arange(scores.shape[1])), k)
