"""Completing a basket. Each item predicts what is bought with it, and the votes are averaged."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from w2v_spark.core.arrays import Bools, Floats, Ints
from w2v_spark.core.ranking import POPULARITY, best_keys, pack, unpack
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.sgd.tables import keep_probabilities
from w2v_spark.errors import UserError
from w2v_spark.model.arguments import Word, as_word
from w2v_spark.model.lookup import Lookup
from w2v_spark.model.manifest import Manifest
from w2v_spark.model.search import unit_rows
from w2v_spark.model.trends import log_trends

if TYPE_CHECKING:
    from w2v_spark.model.model import Model

# One item, several with the oldest first, or a weight for each.
Basket = Word | Iterable[Word] | Mapping[Any, float]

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

    def bias(self, model: "Model") -> Floats:
        """The part of each candidate's logit that is the same for every voter."""
        popular = _sampling_bias(model) + (self.popularity - 1) * np.log(model.assumed_counts)
        bias: Floats = self.sharpness * popular + self.trend * log_trends(model)
        return bias


class Query(NamedTuple):
    """The arguments of `Recommender.rank` for one basket or history."""

    items: Sentences
    weights: Floats | None = None
    ages: Ints | None = None


@dataclass(frozen=True, eq=False)
class Recommender:
    """Item `j` has the logit `query_vectors[i] @ candidate_vectors[j]` in the vote of item `i`."""

    query_vectors: Floats
    candidate_vectors: Floats
    counts: Ints
    decay: float

    @classmethod
    def of(
        cls, model: "Model", popularity: float | None = None, history: bool = False
    ) -> "Recommender":
        """With the model's own weights for baskets, or for customers' histories."""
        scoring = Scoring.recorded(model.record, history)
        if popularity is not None:
            if not (math.isfinite(popularity) and 0 <= popularity <= 2):
                raise UserError(f"--popularity cannot be {popularity}. Give a number from 0 to 2.")
            scoring = dataclasses.replace(scoring, popularity=popularity)
        return cls.weighted(model, scoring)

    @classmethod
    def weighted(cls, model: "Model", scoring: Scoring) -> "Recommender":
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


def check_outputs(model: "Model") -> Floats:
    if model.output_vectors is None:
        raise UserError(
            "Completing a basket takes output vectors, and this model has none. "
            "Train with --objective negative, or ask for `similar` items."
        )
    return model.output_vectors


def _sampling_bias(model: "Model") -> Floats:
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


def basket_query(lookup: Lookup, basket: Basket, skip_unknown: bool) -> Query:
    """The query for a basket as a caller writes it."""
    items = _listed(basket)
    if not items and not skip_unknown:
        raise UserError("The basket is empty. Name at least one item.")
    rows = _rows(lookup, items, skip_unknown)
    known = Sentences.from_lists([rows[rows >= 0].tolist()])
    if isinstance(basket, AbstractSet):  # It has no order for a decay to follow.
        return Query(known, np.ones(len(known.ids)))
    if not isinstance(basket, Mapping):
        return Query(known)
    for item, weight in basket.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise UserError(f"The weight of {item!r} cannot be {weight!r}. Give 0 or more.")
    if items and not any(basket.values()):
        raise UserError("Every weight is 0. Give at least one item a weight above it.")
    weights = np.array(list(basket.values()), np.float64)[rows >= 0]
    return Query(known, weights) if weights.any() else Query(Sentences.from_lists([[]]))


def history_query(lookup: Lookup, orders: Iterable[Basket], skip_unknown: bool) -> Query:
    """The query for a customer's orders, the oldest first. An order is one item or several."""
    listed = _listed(orders)
    if any(isinstance(order, Mapping) for order in (orders, *listed)):
        raise UserError("A history takes no weights. Give them to `recommend`, as one mapping.")
    bought = [list(dict.fromkeys(map(as_word, _listed(order)))) for order in listed]
    if not any(bought) and not skip_unknown:
        raise UserError("The history is empty. Name at least one item.")
    rows = _rows(lookup, [item for order in bought for item in order], skip_unknown)
    ages = np.arange(len(bought))[::-1].repeat([len(order) for order in bought])
    return Query(Sentences.from_lists([rows[rows >= 0].tolist()]), ages=ages[rows >= 0])


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _rows(lookup: Lookup, items: list[Any], skip_unknown: bool) -> Ints:
    """Each item's row, or -1 for one that is skipped."""
    rows = []
    for item in map(as_word, items):
        if (row := lookup.find(item)) is None:
            row = lookup.find(item.strip()) if skip_unknown else lookup.require(item.strip())
        rows.append(-1 if row is None else row)
    return np.array(rows, np.int64)


def _best(scores: Floats, allowed: Bools | None, k: int) -> Ints:
    if allowed is not None:
        scores[:, ~allowed] = -1
    return best_keys(pack(scores, np.arange(scores.shape[1])), k)
