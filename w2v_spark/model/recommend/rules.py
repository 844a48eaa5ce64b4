"""What a list may hold, as a shop would say it, prepared for any number of queries."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, TypedDict

import numpy as np

from w2v_spark.core.arrays import Bools, Ints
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

    def passing(self, asked: Ints) -> Callable[[Ints], Bools]:
        """The test of what may be listed for a query of these items. Caps come later."""
        # An empty query has no group to keep to.
        related = [
            (groups, np.setdiff1d(groups[asked], [-1]), is_wanted)
            for groups, is_wanted in ((self.same, True), (self.other, False))
            if groups is not None and len(asked)
        ]

        def passes(ids: Ints) -> Bools:
            passed = np.ones(len(ids), bool) if self.allowed is None else self.allowed[ids]
            for groups, own, is_wanted in related:
                passed &= np.isin(groups[ids], own) == is_wanted
            return passed

        return passes


def _groups(model: Contents, name: str) -> Ints:
    check_choice("grouping", name, Grouping)
    groups = model._lookup.groups(name)
    if groups.max() < 0:
        raise UserError(f"This model's items have no {name}. Train with --{name}-column.")
    return groups
