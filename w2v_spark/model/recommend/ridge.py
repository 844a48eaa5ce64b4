"""Predicting each item from the few that it is most often bought with.

Counts alone take ten colours of one mug for ten reasons to offer the saucer. A regression shares
the credit among them. This is EASE (Steck, 2019), with a small system for each item in place of
one inverse of the whole catalogue.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from w2v_spark.core.arrays import Floats, Ints, ranges
from w2v_spark.model.recommend.counts import UNIT
from w2v_spark.model.recommend.pairs import Pairs

# The penalty on an item's coefficient: a constant, and this share of the item's mass.
_PENALTY, _PENALTY_SHARE = 6.0, 0.5


@dataclass(frozen=True, eq=False)
class Ridge:
    """`counts` has each pair one way, and `closest` each item's predictors. Both are counts."""

    counts: Pairs
    closest: Pairs
    masses: Floats

    def coefficients(self, start: int, stop: int) -> Floats:
        """One for each row of `closest.between(start, stop)`."""
        rows = self.closest.between(start, stop)
        found = np.zeros(len(rows), np.float32)
        places = np.full(len(self.masses), -1, np.int32)
        bounds = np.searchsorted(rows.items, np.arange(start, stop + 1))
        for own in map(slice, bounds[:-1], bounds[1:]):
            if len(predictors := rows.partners[own]):
                gram = self._gram(predictors, places)
                # Beyond 1, an item would count for more than one sure purchase of another.
                found[own] = np.linalg.solve(gram, rows.values[own, 0] / UNIT).clip(-1, 1)
        return found

    @cached_property
    def _offsets(self) -> Ints:
        return self.counts.offsets(len(self.masses))

    def _gram(self, predictors: Ints, places: Ints) -> Floats:
        """How often the predictors meet each other, with the penalty. `places` is scratch."""
        starts = self._offsets[predictors]
        lengths = self._offsets[predictors + 1] - starts
        entries = ranges(starts, lengths)
        places[predictors] = np.arange(len(predictors))
        columns = places.take(self.counts.partners.take(entries))
        places[predictors] = -1
        met = np.flatnonzero(columns >= 0)
        gram = np.zeros((len(predictors), len(predictors)))
        rows = np.arange(len(predictors)).repeat(lengths)[met]
        gram[rows, columns[met]] = self.counts.values[entries[met], 0] / UNIT
        gram += gram.T
        np.fill_diagonal(gram, (1 + _PENALTY_SHARE) * self.masses[predictors] + _PENALTY)
        try:
            np.linalg.cholesky(gram)
        except np.linalg.LinAlgError:
            # Where many counts were dropped, the rest may fit no real baskets.
            np.fill_diagonal(gram, gram.sum(axis=1))
        return gram
