import os
import pkgutil
import subprocess
import sys

import psutil
import pytest

import w2v_spark
from w2v_spark import machine

WHOLE = psutil.virtual_memory().total
V1 = "4:cpu,cpuacct:/other\n3:memory:/yarn/container_1\n0::/"
UNLIMITED = 9223372036854771712


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def use(own, limits):
        monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
        for name, content in (limits | ({"own": own} if own else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return use


@pytest.mark.parametrize(
    ("own", "limits", "expected"),
    [
        ("0::/", {"memory.max": 5000}, 5000),
        ("0::/", {"memory.max": "max"}, WHOLE),
        ("0::/a/b", {"a/b/memory.max": 9000, "a/memory.max": 5000, "c/memory.max": 1}, 5000),
        (V1, {"memory/yarn/container_1/memory.limit_in_bytes": 5000}, 5000),
        (V1, {"memory/memory.limit_in_bytes": 5000}, 5000),
        (V1, {"memory/memory.limit_in_bytes": UNLIMITED}, WHOLE),
        (None, {}, WHOLE),
    ],
)
def test_the_lowest_limit_above_a_process_is_its_memory(cgroups, own, limits, expected):
    cgroups(own, limits)
    assert machine.memory() == expected


def test_only_the_cores_that_the_process_may_use_count(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3}, raising=False)
    assert machine.cores() == 1


def test_an_executor_without_the_libraries_reports_its_machine(cgroups, monkeypatch):
    cgroups(None, {})
    for name in ("psutil", "joblib"):
        monkeypatch.setitem(sys.modules, name, None)
    assert (machine.memory(), machine.cores()) == (WHOLE, os.cpu_count())


def test_the_package_loads_and_sizes_its_machine_without_what_windows_lacks():
    """The libraries load first, since each has its own code for Windows."""
    modules = [each.name for each in pkgutil.walk_packages(w2v_spark.__path__, "w2v_spark.")]
    modules.remove("w2v_spark.__main__")
    program = f"""
import importlib, os, signal, sys
for name in {modules}:
    importlib.import_module(name)
import joblib, psutil
for name in [name for name in sys.modules if name.startswith("w2v_spark")]:
    del sys.modules[name]
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
for name in "sysconf sched_getaffinity getuid fchmod fork O_NOFOLLOW O_DIRECTORY".split():
    vars(os).pop(name, None)
del signal.SIGHUP, signal.SIGKILL
for name in {modules}:
    importlib.import_module(name)
from w2v_spark import machine
print(machine.memory(), machine.cores() > 0)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == f"{machine.memory()} True\n", done.stderr
