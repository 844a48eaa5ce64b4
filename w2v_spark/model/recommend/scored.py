"""What either score, the fitted one or the votes, makes of a query."""

from collections.abc import Callable
from typing import NamedTuple

from w2v_spark.core.arrays import Floats, Ints

# In place of a reason's id, where no item of the query speaks for a recommendation.
NO_VOTER = -1
BEST_SELLER = "best seller"


class Scored(NamedTuple):
    """Any item that is not among `ids` scores `floor` times its share of all sales.

    `reasons` gives, for some items, the query's item that added most to the score of each.
    """

    ids: Ints
    scores: Floats
    floor: float
    reasons: Callable[[Ints], Ints]
