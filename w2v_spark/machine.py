"""The memory and the cores that this process may use."""

import os


def memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def cores() -> int:
    return os.cpu_count() or 1
