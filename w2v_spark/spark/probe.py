"""The Python workers on the executors: what they have, and keeping them quick."""

import functools
import gc
import hashlib
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module, resources
from importlib.resources.abc import Traversable
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext, cloudpickle
from pyspark.errors import PySparkException

from w2v_spark.errors import UserError

log = logging.getLogger(__name__)

# The probe has to run on executors that cannot import this module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

_PACKAGE = "w2v_spark"
_OLDEST = {"numpy": (1, 26), "pyarrow": (15, 0), "numba": (0, 60)}
_REMEDY = (
    "Give the executors what the driver has, or submit with the files that `make bundle` builds "
    "(docs/deployment.md)."
)

# What one worker found. Plain types only, since a class would travel by value too.
_Report = dict[str, Any]


@dataclass(frozen=True)
class Workers:
    """`slots` tasks can run at once. `memory` is the smallest machine's, in bytes."""

    slots: int
    have_numba: bool
    memory: int


def probe_workers(context: SparkContext, needs: Sequence[str] = (), trains: bool = True) -> Workers:
    """Refuse executors that cannot run this package, or cannot import the modules in `needs`."""
    required = ["numpy", "pyarrow", _PACKAGE, *needs]
    reports = _gather(context, [*required, "numba"] if trains else required)
    for report in reports:
        if problems := list(_problems(report, required)):
            raise UserError(
                f"The executors' Python ({report['python']} on {report['host']}) "
                f"{'; '.join(problems)}. {_REMEDY}"
            )
    for name in ("numpy", "pyarrow"):
        if others := {report["versions"][name] for report in reports} - {_version(name)}:
            log.warning(
                "The executors have %s %s and the driver has %s. Vectors repeat exactly only on "
                "one set of versions.",
                *(name, ", ".join(sorted(others)), _version(name)),
            )
    cores_in_task = float(context.getConf().get("spark.task.cpus", "1"))
    numbas = [_release(report["versions"].get("numba", "")) for report in reports]
    return Workers(
        slots=max(1, int(context.defaultParallelism / cores_in_task)),
        have_numba=min(numbas) >= _OLDEST["numba"],
        memory=min(report["memory"] for report in reports),
    )


def _gather(context: SparkContext, modules: list[str]) -> list[_Report]:
    tasks = context.defaultParallelism
    try:
        return context.parallelize([modules] * tasks, tasks).map(_look_around).collect()
    except (Py4JJavaError, PySparkException) as failure:
        said = str(failure)
        if found := re.search(r"worker has different version:? \(?(\d+)\D+(\d+)", said):
            problem = f"run Python {found[1]}.{found[2]} and the driver runs {context.pythonVer}"
        elif found := re.search(r'Cannot run program "(.+?)"', said):
            problem = f"cannot start {found[1]} (spark.pyspark.python or PYSPARK_PYTHON)"
        elif found := re.search(r"Error from python worker:\n((?: .*\n)+)", said):
            problem = f"cannot start Spark's Python worker: {found[1].splitlines()[-1].strip()}"
        else:
            raise
        raise UserError(f"The executors {problem}. {_REMEDY}") from None


def _look_around(modules: list[str]) -> _Report:
    versions, failures = {}, {}
    for name in modules:
        try:
            versions[name] = _version(name)
        except Exception as error:  # A broken native library can raise anything.
            failures[name] = f"{type(error).__name__}: {error}".strip().splitlines()[0]
    if "numba" in versions:
        gc.freeze()
    return {
        "host": socket.gethostname(),
        "python": sys.executable,
        "memory": physical_memory(),
        "versions": versions,
        "failures": failures,
        "code": _code() if _PACKAGE in versions else None,
    }


def _problems(report: _Report, required: list[str]) -> Iterator[str]:
    for name in required:
        found = report["versions"].get(name)
        if found is None:
            yield f"cannot import {name} ({report['failures'][name]})"
        elif _release(found) < _OLDEST.get(name, ()):
            yield f"has {name} {found}, and needs {'.'.join(map(str, _OLDEST[name]))} or newer"
        elif not _fits_driver(name, found):
            yield f"has {name} {found}, and the driver has {_version(name)}"
        elif name == _PACKAGE:
            (place, digest), (own_place, own_digest) = report["code"], _code()
            if place != own_place and digest != own_digest:
                yield f"has a copy of {name} {found} whose code differs from the driver's"


def _fits_driver(name: str, found: str) -> bool:
    if name == "numpy":
        # Arrays travel as pickles, whose layout follows the major version.
        return _release(found)[0] == _release(_version(name))[0]
    return name != _PACKAGE or found == _version(name)


def _version(module: str) -> str:
    return str(getattr(import_module(module), "__version__", ""))


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _code() -> tuple[str, str]:
    """Where this package is, and a digest of its source: a stale zip has the right version."""
    root = resources.files(_PACKAGE)
    return f"{socket.gethostname()}:{root}", hashlib.sha256(b"".join(_sources(root))).hexdigest()


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.is_dir():
            yield from _sources(entry)


def physical_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@functools.cache
def settle_worker() -> None:
    """Spark collects garbage after every task, which Numba's many objects would make slow."""
    gc.freeze()
