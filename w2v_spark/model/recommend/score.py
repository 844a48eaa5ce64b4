"""The fitted score: a weighted sum of each candidate's features. docs/recommender.md has it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.model.contents import Contents
from w2v_spark.model.recommend.candidates import BEST_SELLERS, Gathered, gather
from w2v_spark.model.recommend.partners import Partners
from w2v_spark.model.recommend.queries import VIEWS, Asked, Query
from w2v_spark.model.recommend.rebuying import stored_rates
from w2v_spark.model.recommend.scored import NO_VOTER, Scored
from w2v_spark.model.recommend.trends import log_trends
from w2v_spark.model.search import unit_rows

# What is left of an item after each later one, and of a purchase after each later order.
BASKET_DECAY, HISTORY_DECAY = 0.7, 0.85
# A signal's sum counts in proportion below this size, and by its logarithm above.
KNEE = 0.5
# Every signal helps to find candidates, even one that adds nothing to the others in the score.
_LEAST_MIX = 0.05

# A fit starts from these weights and is drawn to them. They serve alone where data is scarce.
_USUAL = {"ridge": 1.0, "vote": 0.15, "reverse": 0.25, "together": 0.3, "cosine": 0.8}
_USUAL_IN_ORDER = {"follows": 0.4, "precedes": 0.0}
_USUAL_VIEW_SHARES = {"any": 0.3, "recent": 0.5, "last": 0.1}
REPEAT_WEIGHTS = {
    "repeat": 3.2,
    "repeat_times": 1.2,
    "repeat_recent": 0.8,
    "repeat_age": -0.1,
    "repeat_steps": 0.0,
    "repeat_items": -0.2,
    "repeat_popularity": 0.2,
    "repeat_trend": 0.2,
    "repeat_rebuying": 0.6,
    "repeat_as_new": 0.3,
}


class Features(NamedTuple):
    """A row for each item of the shortlist, and then for each of the query's own, if wanted."""

    gathered: Gathered
    ids: Ints
    # The columns of `PartnerScore.names`, and the sums of signals that the first of them come from.
    values: Floats
    sums: Floats
    # For the rows of the table that went into the sums: their voters, items and parts of the sums.
    voters: Ints
    targets: Ints
    parts: Floats


@dataclass(frozen=True, eq=False)
class PartnerScore:
    """`lean` is added to the fitted weight of popularity, at the caller's wish."""

    partners: Partners
    unit: Floats
    popularity: Floats
    trends: Floats
    rebuying: Floats
    best_sellers: Ints
    is_history: bool
    fitted: Mapping[str, float]
    lean: float = 0.0

    @classmethod
    def of(cls, model: Contents, popularity: float | None, history: bool) -> "PartnerScore":
        record, counts, trends = model.record, model.assumed_counts, log_trends(model)
        if popularity is None:
            popularity = record.popularity
        selling = np.argsort(-model.counts * np.exp(trends), kind="stable")[:BEST_SELLERS]
        return cls(
            Partners.of(model),
            unit_rows(model.vectors if model.plain_vectors is None else model.plain_vectors),
            np.log(counts / np.median(counts)),
            trends,
            stored_rates(model),
            selling,
            history,
            record.history_weights if history else record.weights,
            0.0 if popularity is None else popularity - 1,
        )

    @property
    def decay(self) -> float | None:
        """None where the order of a query's items means nothing."""
        if self.is_history:
            return HISTORY_DECAY
        return BASKET_DECAY if "follows" in self.partners.names else None

    @property
    def names(self) -> list[str]:
        return list(self._usual)

    @cached_property
    def weights(self) -> dict[str, float]:
        """Those of `names`, and then those of repeats."""
        usual = self._usual | REPEAT_WEIGHTS
        return {name: self.fitted.get(name, weight) for name, weight in usual.items()}

    @cached_property
    def mix(self) -> Floats:
        """Each signal's weights in all views together, with which candidates are found."""
        names = self.partners.names
        totals = [sum(self.weights.get(f"{name}_{view}", 0) for view in VIEWS) for name in names]
        return np.array(totals, np.float32).clip(_LEAST_MIX)

    @cached_property
    def boosts(self) -> Floats:
        """What multiplies each item's strength, so that the trend sways the shortlist too."""
        trend = min(max(self.weights["trend"], 0), 1)
        return np.exp(trend * self.trends + self.lean * self.popularity)

    def each(self, query: Query, repeats: bool) -> Iterator[Scored]:
        return (self._scored(asked, repeats) for asked in query.each(self.decay))

    def features(self, asked: Asked, repeats: bool) -> Features:
        found = gather(self.partners, asked, self.mix, self.boosts, self.best_sellers)
        places = np.concatenate([found.shortlist, found.own]) if repeats else found.shortlist
        numbers = np.full(len(found.ids), -1)
        numbers[places] = np.arange(len(places))
        used = np.flatnonzero(numbers[found.places] >= 0)
        voters, targets = found.voters[used], numbers[found.places[used]]
        width = asked.views.shape[1] * len(self.partners.names)
        parts = asked.views[voters, :, None] * self.partners.signals[found.rows[used], None, :]
        parts = parts.reshape(len(used), width)
        cells = (targets[:, None] * width + np.arange(width)).ravel()
        totals = np.bincount(cells, parts.ravel(), len(places) * width)
        sums = totals.reshape(len(places), width).astype(float)
        ids = found.ids[places]
        cosines = self.unit[ids] @ unit_rows(asked.views.T @ self.unit[asked.items]).T
        columns = [np.arcsinh(sums / KNEE), cosines, self.popularity[ids], self.trends[ids]]
        return Features(found, ids, np.column_stack(columns), sums, voters, targets, parts)

    def repeat_features(self, asked: Asked, as_new: Floats) -> Floats:
        """The columns of `REPEAT_WEIGHTS`. `as_new` has the logits that new items would get."""
        columns = np.broadcast_arrays(
            1.0,
            np.log1p(asked.times),
            np.log1p(asked.recency),
            np.log1p(asked.ages),
            np.log1p(asked.steps),
            np.log(len(asked.items)),
            self.popularity[asked.items],
            self.trends[asked.items],
            self.rebuying[asked.items],
            as_new,
        )
        return np.column_stack(columns)

    @cached_property
    def _usual(self) -> dict[str, float]:
        shares = _USUAL_VIEW_SHARES if self.decay else {VIEWS[0]: 1.0}
        each = _USUAL | _USUAL_IN_ORDER
        named = [(name, view) for view in shares for name in self.partners.names]
        named += [("cosine", view) for view in shares]
        usual = {f"{name}_{view}": each[name] * shares[view] for name, view in named}
        return usual | {"popularity": 0.3, "trend": 0.8 if self.is_history else 0.3}

    @cached_property
    def _vectors(self) -> list[Floats]:
        return np.split(np.array(list(self.weights.values())), [len(self.names)])

    def _scored(self, asked: Asked, repeats: bool) -> Scored:
        features = self.features(asked, repeats)
        found, (for_new, for_repeats) = features.gathered, self._vectors
        logits, listed = features.values @ for_new, len(found.shortlist)
        if repeats:
            logits[listed:] = self.repeat_features(asked, logits[listed:]) @ for_repeats
        logits += self.lean * self.popularity[features.ids]
        scores = np.exp(logits - logits.max(initial=-np.inf))
        scores /= scores.sum()
        # The other partners follow the shortlist, in the order of their strength.
        lowest, strengths = scores.min(initial=1), found.strengths[found.rest]
        others = lowest / 2 * strengths / strengths.max(initial=0)
        return Scored(
            np.concatenate([features.ids, found.ids[found.rest]]),
            np.concatenate([scores, others]),
            others.min(initial=lowest),
            partial(self._reasons, asked, features),
        )

    def _reasons(self, asked: Asked, features: Features, ids: Ints) -> Ints:
        """The voter without whose row of the table each item's score would fall most."""
        found, sums = features.gathered, features.sums[features.targets]
        losses = np.arcsinh(sums / KNEE) - np.arcsinh((sums - features.parts) / KNEE)
        is_other = np.zeros(len(found.ids), bool)
        is_other[found.rest] = True
        others = is_other[found.places]
        offered = np.concatenate([features.ids[features.targets], found.ids[found.places[others]]])
        voters = np.concatenate([features.voters, found.voters[others]])
        added = np.concatenate([losses @ self._vectors[0][: sums.shape[1]], found.terms[others]])
        rows = np.flatnonzero(np.isin(offered, ids))
        rows = rows[np.lexsort((-voters[rows], added[rows]))]
        # A best seller needs no voter, so one that adds nothing is not its reason.
        rows = rows[(added[rows] > 0) | ~np.isin(offered[rows], self.best_sellers)]
        best = dict(zip(offered[rows].tolist(), asked.items[voters[rows]].tolist(), strict=True))
        best |= {item: item for item in asked.items.tolist()}
        return np.array([best.get(item, NO_VOTER) for item in ids.tolist()], np.int64)
