"""A driver that dies, or cannot write, while it replaces an earlier model."""

import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import w2v_spark
from tests.integration.processes import running, wait_for
from tests.planted import topic_sentences
from w2v_spark.cli import main

DRIVER = Path(__file__).with_name("faulty_driver.py")
FLAGS = ["--dim=17", "--sample=0.01", "--epochs=3", "--rounds=6", "--partitions=2"]
FLAGS += ["--warmup-tokens=500", "--resume", "--overwrite", "--checkpoint-seconds=0"]


@pytest.fixture(scope="module")
def reference(spark, tmp_path_factory):
    """The corpus, an `earlier` model, and the `unbroken` result of the run that will replace it."""
    folder = tmp_path_factory.mktemp("reference")
    (folder / "corpus.txt").write_text("\n".join(topic_sentences()))
    main([*command(folder, folder / "earlier"), "--seed=2"])
    main(command(folder, folder / "unbroken"))
    return folder


@pytest.fixture
def output(reference, tmp_path):
    return shutil.copytree(reference / "earlier", tmp_path / "models" / "model")


def command(reference, output):
    return ["train", f"--input={reference / 'corpus.txt'}", f"--output={output}", *FLAGS]


def assert_same(path, other):
    one, two = w2v_spark.load(path), w2v_spark.load(other)
    np.testing.assert_array_equal(one.vectors, two.vectors)
    np.testing.assert_array_equal(one.output_vectors, two.output_vectors)


def resume(run_cli, reference, output):
    status, _, log = run_cli(*command(reference, output))
    assert status == 0, log
    assert_same(output, reference / "unbroken")
    assert (output / "_SUCCESS").exists()
    assert list(output.parent.iterdir()) == [output]
    return log


def test_a_driver_killed_in_training(run_cli, reference, output, tmp_path):
    log = tmp_path / "log"
    with running(sys.executable, "-m", "w2v_spark", *command(reference, output), log=log) as driver:
        wait_for("Checkpoint after round 1", log, driver)
        driver.kill()
        assert driver.wait() == -signal.SIGKILL
    assert_same(output, reference / "earlier")
    assert "Resuming after round" in resume(run_cli, reference, output)


@pytest.mark.parametrize(
    ("fault", "file", "then"),
    [
        ("kill", "model.checkpoint/state-000004-*.npy", "Resuming after round 2"),
        ("kill", "model/_staged-*/new/data/part-00000.parquet", "Resuming after round 6"),
        ("fail", "model/_staged-*/new/data/part-00000.parquet", "Resuming after round 6"),
    ],
)
def test_a_write_cut_short(run_cli, reference, output, tmp_path, fault, file, then):
    log, arguments = tmp_path / "log", command(reference, output)
    with running(sys.executable, DRIVER, fault, file, *arguments, log=log) as driver:
        assert driver.wait(300) == (1 if fault == "fail" else -signal.SIGKILL), log.read_text()
    assert ("No space left on device" in log.read_text()) == (fault == "fail")
    assert "Traceback" not in log.read_text()
    assert_same(output, reference / "earlier")
    assert then in resume(run_cli, reference, output)
