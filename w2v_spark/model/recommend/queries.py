"""A basket or a customer's history, from the way a caller writes it to rows of the model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from w2v_spark.core.arrays import Floats, Ints, ranges
from w2v_spark.core.sentences import Sentences
from w2v_spark.errors import UserError
from w2v_spark.model.arguments import Word, as_word
from w2v_spark.model.lookup import Lookup

# One item, several with the oldest first, or a weight for each.
Basket = Word | Iterable[Word] | Mapping[Any, float]


# Three ways to weigh an ordered query's items: all alike, by recency, and only the latest.
VIEWS = ("any", "recent", "last")


class Asked(NamedTuple):
    """One query's distinct items, with a row of `views` and an entry of the other arrays each.

    A step is an item of a basket, or an order of a history. An item's age is the number of steps
    since it last came, and its recency the sum of what decay has left of its purchases.
    """

    items: Ints
    views: Floats
    times: Floats
    recency: Floats
    ages: Floats
    steps: int


class Query(NamedTuple):
    """Any number of baskets, or of histories. `weights` or `ages` has an entry for each item.

    Given weights take the place of an order. `ages` count the orders since each purchase of a
    history. With neither, a basket's oldest item comes first.
    """

    items: Sentences
    weights: Floats | None = None
    ages: Ints | None = None

    def take(self, chosen: Ints) -> "Query":
        rows = ranges(self.items.offsets[chosen], self.items.lengths[chosen])
        weights, ages = (None if own is None else own[rows] for own in (self.weights, self.ages))
        return Query(self.items.take(chosen), weights, ages)  # type: ignore[arg-type]

    def each(self, decay: float | None) -> Iterator[Asked]:
        """No query may be empty. Without a decay, there is only the first of `VIEWS`."""
        for rows in map(slice, self.items.offsets[:-1], self.items.offsets[1:]):
            # Backwards, so that the first of an item's places is its latest.
            backwards = self.items.ids[rows][::-1]
            items, latest, owners = np.unique(backwards, return_index=True, return_inverse=True)
            times, shares = np.bincount(owners).astype(float), np.ones(len(items))
            if self.weights is not None:
                times = np.bincount(owners, self.weights[rows][::-1])
                times = shares = times / times[times > 0].mean()
                ages, steps = np.zeros(len(items)), len(items)
                # Each item gets its share of what the items of an ordered basket have together.
                last = shares / len(items)
                recency = last * ((decay or 1.0) ** np.arange(len(items))).sum()
            elif self.ages is not None:
                all_ages = self.ages[rows][::-1] - self.ages[rows].min()
                ages, steps = np.full(len(items), np.inf), int(all_ages.max()) + 1
                np.minimum.at(ages, owners, all_ages)
                recency, last = np.bincount(owners, (decay or 1.0) ** all_ages), 1.0 * (ages == 0)
            else:
                ages, steps = latest.argsort().argsort().astype(float), len(backwards)
                recency, last = (decay or 1.0) ** ages, 1.0 * (ages == 0)
            views = np.column_stack([shares, recency, last] if decay else [shares])
            yield Asked(items, views, times, recency, ages, steps)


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
