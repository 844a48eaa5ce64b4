"""The standard errors of scores on a limited number of questions."""

import math


def share_error(share: float, size: int) -> float:
    return math.sqrt(share * (1 - share) / size)


def correlation_error(spearman: float, size: int) -> float:
    """Fisher's approximation, widened for ranks. It needs four pairs or more."""
    return (1 - spearman**2) * math.sqrt((1 + spearman**2 / 2) / (size - 3))
