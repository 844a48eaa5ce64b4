"""The memory and the cores that this process may use: a container's share, or the machine's.

The probe sends this module to executors by value, so it imports nothing of the package. An executor
may lack proclimits, and then its machine's size is all that is known.
"""

import math
import os
import sys
from contextlib import suppress


def memory() -> int:
    """In bytes."""
    with suppress(ImportError):
        import proclimits

        if budget := proclimits.get_memory_budget():
            return int(budget.limit)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def cores() -> int:
    """A part of a core counts as a whole one, as it does for Java and so for `local[*]`."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(ImportError):
        import proclimits

        if limit := proclimits.get_cpu_limit():
            return min(allowed, math.ceil(float(limit)))
    return allowed
