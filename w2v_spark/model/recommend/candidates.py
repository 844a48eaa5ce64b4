"""The items that a query may be offered, and finding them in the table of partners."""

from dataclasses import dataclass

import numpy as np

from w2v_spark.core.arrays import Floats, Ints, ranges
from w2v_spark.core.ranking import pack
from w2v_spark.model.recommend.partners import Partners
from w2v_spark.model.recommend.queries import Asked

# The fitted score sees so many of the strongest partners, and so many best sellers.
SHORTLIST, BEST_SELLERS = 100, 20
# In an ordered query, what an item counts for in finding candidates, however long ago it came.
LASTING_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Gathered:
    """All partners of a query's items, which are its voters, and the rows that they come from."""

    # The candidates in order of id, the query's own items among them, and their strengths.
    ids: Ints
    strengths: Floats
    # Places in `ids`: those that get the fitted score, the query's own, and all the others.
    shortlist: Ints
    own: Ints
    rest: Ints
    # For each row of the table: where it is, its voter, its partner's place in `ids`, and what it
    # adds to that partner's strength.
    rows: Ints
    voters: Ints
    places: Ints
    terms: Floats


def gather(
    partners: Partners, asked: Asked, mix: Floats, boosts: Floats, best_sellers: Ints
) -> Gathered:
    """A row's strength is its signals weighted by `mix`, times its partner's entry in `boosts`."""
    starts = partners.offsets[asked.items]
    lengths = partners.offsets[asked.items + 1] - starts
    rows, voters = ranges(starts, lengths), np.arange(len(asked.items)).repeat(lengths)
    named = np.concatenate([partners.ids[rows], asked.items, best_sellers])
    ids, places = np.unique(named, return_inverse=True)
    places, own, selling = np.split(places, [len(rows), len(rows) + len(asked.items)])
    views = asked.views
    leads = views[:, 0] if views.shape[1] == 1 else LASTING_SHARE * views[:, 0] + views[:, 1]
    terms = leads[voters] * (partners.signals.take(rows, axis=0) @ mix)
    strengths = np.bincount(places, terms, len(ids)) * boosts[ids]

    is_new = np.ones(len(ids), bool)
    is_new[own] = False
    strong = np.flatnonzero(is_new & (strengths > 0))
    if len(strong) > SHORTLIST:
        keys = pack(strengths[strong], ids[strong])
        strong = strong[np.argpartition(keys, -SHORTLIST)[-SHORTLIST:]]
    is_listed = np.zeros(len(ids), bool)
    is_listed[strong] = is_listed[selling] = True
    shortlist = np.flatnonzero(is_listed & is_new)
    rest = np.flatnonzero(~is_listed & is_new & (strengths > 0))
    return Gathered(ids, strengths, shortlist, own, rest, rows, voters, places, terms)
