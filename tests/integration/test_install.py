"""The two ways to install, each in a clean environment outside the checkout."""

import sys
import venv

import pytest

from tests.integration.processes import PROJECT, run

PIP = [sys.executable, "-m", "pip"]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_writes_a_report(tmp_path, way):
    source = f"git+{PROJECT.as_uri()}"
    if way == "wheel":
        run(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, PROJECT)
        (source,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "clean", with_pip=True, symlinks=True)
    programs = tmp_path / "clean" / "bin"
    run(programs / "pip", "install", "--no-compile", source)

    clean = {"cwd": tmp_path, "PYSPARK_PYTHON": None, "PYTHONPATH": None}
    shown = run(programs / "w2v-spark", "demo", "--output", "model", **clean).splitlines()
    assert "minimum" in next(line for line in shown if line.startswith("  maximum"))
    # The report's templates are the package's only files that are not Python.
    run(programs / "w2v-spark", "report", "model", "--words", "100", **clean)
    assert (tmp_path / "model.html").stat().st_size > 100_000
