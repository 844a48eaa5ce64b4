"""The standard errors of scores on a limited number of questions, and shares as text."""

import math


def share_error(share: float, size: int) -> float:
    return math.sqrt(share * (1 - share) / size)


def correlation_error(spearman: float, size: int) -> float:
    """Fisher's approximation, widened for ranks. It needs four pairs or more."""
    return (1 - spearman**2) * math.sqrt((1 + spearman**2 / 2) / (size - 3))


def percent(share: float) -> str:
    """To a tenth, but never rounded to all or to none."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"
