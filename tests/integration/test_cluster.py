"""A standalone master and two workers, with the job shipped as docs/deployment.md says."""

import importlib.util
import sys
import sysconfig
import time
import venv
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import w2v_spark
from tests.integration.processes import BIN, PROJECT, free_port, run, running, wait_for
from tests.planted import topic_sentences
from w2v_spark.cli import main

FLAGS = ["--dim=17", "--sample=0.01", "--epochs=4", "--rounds=8", "--partitions=4"]
FLAGS += ["--warmup-tokens=500"]
SPARK_HOME = Path(importlib.util.find_spec("pyspark").origin).parent
# Neither the workers nor the job may find this environment's Python by accident.
ISOLATED = {"SPARK_HOME": SPARK_HOME, "PYSPARK_PYTHON": None, "PYTHONPATH": None}
LOW_LIMITS = {
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.kryoserializer.buffer.max": "1m",
    "spark.rpc.message.maxSize": "1",
    "spark.driver.maxResultSize": "2m",
}


@pytest.fixture(scope="module")
def home(spark, tmp_path_factory):
    """Stands for the project's folder after `make bundle`, with a corpus and its local model."""
    folder = tmp_path_factory.mktemp("home")
    run(sys.executable, PROJECT / "tools/bundle.py", "--output", folder / "dist")
    for name, target in (("conf", PROJECT / "conf"), ("jobs", PROJECT / "jobs")):
        (folder / name).symlink_to(target)
    (folder / ".venv").symlink_to(BIN.parent)
    (folder / "corpus.txt").write_text("\n".join(topic_sentences()))
    main(["train", f"--input={folder / 'corpus.txt'}", f"--output={folder / 'local'}", *FLAGS])
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The master's URL, and the two workers' processes."""
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(name, role, *arguments, ready):
            command = [SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{role}"]
            command += ["--host", "127.0.0.1", "--webui-port", free_port(), *arguments]
            options = {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"} | ISOLATED
            log = folder / f"{name}.log"
            process = stack.enter_context(running(*command, log=log, cwd=folder, **options))
            wait_for(ready, log, process)
            return psutil.Process(process.pid)

        start("master", "master.Master", "--port", port, ready="ALIVE")
        size = ["--cores", 1, "--memory", "2g"]
        workers = [
            start(name, "worker.Worker", *size, "-d", folder / name, url, ready="registered")
            for name in ("one", "two")
        ]
        yield url, workers


def submit(cluster, *arguments):
    return [
        *(SPARK_HOME / "bin/spark-submit", "--master", cluster[0]),
        *("--conf", "spark.ui.enabled=false", "--conf", "spark.driver.host=127.0.0.1"),
        *arguments,
    ]


def python_with(folder, *libraries):
    """The flags for executors whose Python has only these libraries."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for name in libraries:
        for found in Path(sysconfig.get_path("platlib")).glob(f"{name}*"):
            (packages / found.name).symlink_to(found)
    return [
        f"--conf=spark.pyspark.python={folder}/bin/python",
        f"--conf=spark.pyspark.driver.python={sys.executable}",
    ]


def training(output):
    return ["jobs/train.py", "--input=corpus.txt", f"--output={output}", *FLAGS]


def executor_of(worker):
    (executor,) = (child for child in worker.children() if child.name() == "java")
    return executor


def test_executors_that_lack_the_package_are_named_before_any_work(cluster, home, tmp_path):
    command = submit(cluster, *python_with(tmp_path), *training("refused"))
    said = run(*command, cwd=home, status=2, **ISOLATED)
    assert all(f"cannot import {name} " in said for name in ("numpy", "pyarrow", "w2v_spark"))
    assert "Read " not in said
    assert not (home / "refused").exists()


def test_the_archive_is_all_they_need_and_a_killed_one_changes_nothing(cluster, home):
    log = home / "archive.log"
    command = submit(cluster, "--properties-file", "conf/spark/standalone.properties")
    command += ["--conf", "spark.log.level=WARN"]
    command += ["--conf", "spark.scheduler.minRegisteredResourcesRatio=1"]
    command += ["--total-executor-cores", "2", *training("shipped")]
    with running(*command, log=log, cwd=home, **ISOLATED) as job:
        wait_for("round 2/8", log, job)
        executor = executor_of(cluster[1][0])
        # Stopped, it keeps the task that it has or is given next, so the round cannot end.
        executor.suspend()
        time.sleep(3)
        used = {file.path for each in executor.children(True) for file in each.memory_maps()}
        assert "round 8/8" not in log.read_text()
        executor.kill()
        assert job.wait(600) == 0, log.read_text()
    assert "Lost executor" in log.read_text()
    assert "numba kernel" in log.read_text()
    shipped, local = (w2v_spark.load(home / name) for name in ("shipped", "local"))
    np.testing.assert_array_equal(shipped.vectors, local.vectors)
    assert any("/packages/numpy/" in path for path in used)
    assert not [path for path in used if path.startswith((f"{sys.base_prefix}/lib/py", sys.prefix))]


def test_the_zip_trains_a_model_above_sparks_size_limits(cluster, home, tmp_path):
    corpus, here, there = tmp_path / "corpus.txt", tmp_path / "here", tmp_path / "there"
    corpus.write_text("\n".join(topic_sentences(3000, topics=400)))
    flags = [f"--input={corpus}", "--dim=300", "--min-count=1", "--sample=0", "--epochs=1"]
    flags += ["--rounds=1", "--partitions=3", "--warmup-tokens=0"]
    main(["train", *flags, f"--output={here}"])

    python = python_with(tmp_path / "python", "numpy", "pyarrow", "numba", "llvmlite")
    command = submit(cluster, *python, "--py-files", "dist/w2v_spark.zip")
    command += [f"--conf={name}={value}" for name, value in LOW_LIMITS.items()]
    run(*command, "jobs/train.py", *flags, f"--output={there}", cwd=home, **ISOLATED)
    model = w2v_spark.load(there)
    assert model.vectors.nbytes > 4e6
    np.testing.assert_array_equal(model.vectors, w2v_spark.load(here).vectors)


def test_numpy_and_pyarrow_are_enough_to_train(cluster, home, tmp_path):
    python = python_with(tmp_path, "numpy", "pyarrow")
    command = submit(cluster, *python, "--py-files", "dist/w2v_spark.zip")
    assert "slower NumPy kernel" in run(*command, *training("plain"), cwd=home, **ISOLATED)
    assert w2v_spark.load(home / "plain").manifest["plan"]["kernel"] == "numpy"


def test_a_bulk_job_runs_from_the_zip(cluster, home, tmp_path):
    python = python_with(tmp_path, "numpy", "pyarrow")
    command = submit(cluster, *python, "--py-files", "dist/w2v_spark.zip")
    run(*command, "jobs/neighbors.py", "local", "--output=near", "--k=1", cwd=home, **ISOLATED)
    rows, model = pq.read_table(home / "near").to_pylist(), w2v_spark.load(home / "local")
    assert {row["word"]: row["neighbor"] for row in rows} == {
        word: model.most_similar(word, k=1)[0].word for word in model.words
    }
