import os
import sys
from types import SimpleNamespace

import pytest

from w2v_spark import machine

WHOLE_MACHINE = (os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), 8)


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)


@pytest.mark.parametrize(("quota", "cores"), [(0.25, 1), (2.0, 2), (2.5, 3), (12.0, 8)])
def test_a_containers_limits_are_its_size(monkeypatch, quota, cores):
    monkeypatch.setattr("proclimits.get_memory_budget", lambda: SimpleNamespace(limit=1 << 29))
    monkeypatch.setattr("proclimits.get_cpu_limit", lambda: quota)
    assert (machine.memory(), machine.cores()) == (1 << 29, cores)


def test_without_limits_the_size_is_the_machines(monkeypatch):
    monkeypatch.setattr("proclimits.get_memory_budget", lambda: None)
    monkeypatch.setattr("proclimits.get_cpu_limit", lambda: None)
    assert (machine.memory(), machine.cores()) == WHOLE_MACHINE


def test_an_executor_without_the_library_reports_its_machine(monkeypatch):
    monkeypatch.setitem(sys.modules, "proclimits", None)
    assert (machine.memory(), machine.cores()) == WHOLE_MACHINE
