"""What a list may hold, as a shop would say it, prepared for any number of queries."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Literal, TypedDict

import numpy as np

from w2v_spark.core.arrays import Bools, Ints
from w2v_spark.core.sentences import Sentences
from w2v_spark.errors import UserError
from w2v_spark.model.arguments import check_choice
from w2v_spark.model.contents import Contents
from w2v_spark.model.recommend.trends import days_since_sold
from w2v_spark.model.selection import Choice, allowed_rows

Grouping = Literal["category", "family"]


class ListRules(TypedDict, total=False):
    """The keywords that every way of recommending takes, beside the filters."""

    repeats: bool
    variety: float
    max_per_category: int | None
    max_per_family: int | None
    same: Grouping | None
    other: Grouping | None
    sold_within: float | None


@dataclass(frozen=True, eq=False)
class Rules:
    """A grouping is a number for each item, or -1 for one that is in no group."""

    allowed: Bools | None = None
    # Whether a query with no known item gets the best sellers.
    fallback: bool = False
    repeats: bool = False
    variety: float = 0.0
    caps: tuple[tuple[Ints, int], ...] = ()
    same: Ints | None = None
    other: Ints | None = None
    # Tells one model's rules from another's, whose rows are other items.
    made_for: object = None

    @classmethod
    def of(
        cls,
        model: Contents,
        only: Choice = None,
        exclude: Choice = None,
        category: Choice = None,
        fallback: bool = False,
        *,
        repeats: bool = False,
        variety: float = 0.0,
        max_per_category: int | None = None,
        max_per_family: int | None = None,
        same: Grouping | None = None,
        other: Grouping | None = None,
        sold_within: float | None = None,
    ) -> "Rules":
        if not (isinstance(variety, Real) and 0 <= variety <= 1):
            raise UserError(f"--variety cannot be {variety!r}. Give a number from 0 to 1.")
        caps = []
        for name, most in (("category", max_per_category), ("family", max_per_family)):
            if most is not None:
                if not (isinstance(most, Integral) and most >= 1):
                    raise UserError(f"--max-per-{name} cannot be {most!r}. Give 1 or more.")
                caps.append((_groups(model, name), most))
        if same is not None and same == other:
            raise UserError(f"No item is of both the same and another {same}. Give one of the two.")
        allowed = allowed_rows(model, only, exclude, category)
        if sold_within is not None:
            if not (isinstance(sold_within, Real) and sold_within > 0):
                raise UserError(f"--sold-within cannot be {sold_within!r}. Give a number of days.")
            has_sold = days_since_sold(model) <= sold_within
            allowed = has_sold if allowed is None else allowed & has_sold
        related = (None if name is None else _groups(model, name) for name in (same, other))
        return cls(allowed, fallback, bool(repeats), variety, tuple(caps), *related)

    def passes(self, asked: Sentences, owners: Ints, ids: Ints) -> Bools:
        """Whether each item may be listed for the query of that number. Caps come later."""
        passed = np.ones(len(ids), bool) if self.allowed is None else self.allowed[ids]
        for groups, is_wanted in ((self.same, True), (self.other, False)):
            # An empty query has no group to keep to.
            if groups is not None and len(asked.ids):
                own = (asked.sentence_of_token << 32 | groups[asked.ids])[groups[asked.ids] >= 0]
                passed &= np.isin(owners << 32 | groups[ids], own, kind="sort") == is_wanted
        return passed

    def longest(self, asked: Ints) -> float:
        """No list for a query of these items can be longer, because of the caps."""
        lengths = [self._capacity]
        for groups, most in self.caps:
            if groups is self.same and len(asked):
                lengths.append(most * len(np.setdiff1d(groups[asked], [-1])))
        return min(lengths)

    def fillers(self, best_sellers: Ints, asked: Ints) -> list[Ints]:
        """The allowed items of the query's groups under `same`, or else all, by falling sales."""
        if "allowed" not in self._fillers:
            is_allowed = slice(None) if self.allowed is None else self.allowed[best_sellers]
            self._fillers["allowed"] = best_sellers[is_allowed]
        sellers = self._fillers["allowed"]
        if self.same is None or not len(asked):
            return [sellers]
        if "grouped" not in self._fillers:
            grouped = sellers[np.argsort(self.same[sellers], kind="stable")]
            self._fillers.update(grouped=grouped, groups=self.same[grouped])
        own, groups = np.unique(self.same[asked]), self._fillers["groups"]
        bounds = (np.searchsorted(groups, own[own >= 0], side) for side in ("left", "right"))
        return [self._fillers["grouped"][rows] for rows in map(slice, *bounds)]

    @cached_property
    def _fillers(self) -> dict[str, Ints]:
        """Sorted when a list first runs out of candidates, which most never do."""
        return {}

    @cached_property
    def _capacity(self) -> float:
        capacity = math.inf
        for groups, most in self.caps:
            listable = groups if self.allowed is None else groups[self.allowed]
            sizes = np.bincount(listable + 1, minlength=1)
            capacity = min(capacity, sizes[0] + sizes[1:].clip(max=most).sum())
        return capacity


def _groups(model: Contents, name: str) -> Ints:
    check_choice("grouping", name, Grouping)
    groups = model._lookup.groups(name)
    if not groups.named:
        raise UserError(f"This model's items have no {name}. Train with --{name}-column.")
    return groups.numbers
