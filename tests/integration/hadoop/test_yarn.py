"""The manual's commands on YARN. Each application tests several things, since each is slow."""

import json
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

import w2v_spark
from tests.integration.hadoop import manual
from tests.integration.hadoop.checks import assert_the_site_was_in_force, of_kind
from tests.integration.hadoop.cluster import EXECUTOR
from tests.integration.processes import wait_for
from tests.model.samples import random_model
from tests.planted import topic_purity, topic_sentences
from w2v_spark.cli import main

# With three partitions on two executors, one is idle at the end of each round.
SETTINGS = {"dim": 17, "sample": 0.01, "epochs": 4, "rounds": 4, "partitions": 3}
SETTINGS |= {"warmup-tokens": 500}
FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]
EAGER_SPECULATION = {
    "spark.speculation": "true",
    "spark.speculation.interval": "10ms",
    "spark.speculation.quantile": 0.1,
    "spark.speculation.multiplier": 0,
    "spark.speculation.minTaskRuntime": "1ms",
    "spark.speculation.efficiency.enabled": "false",
}
ON_DEMAND = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.shuffleTracking.enabled": "true",
    "spark.dynamicAllocation.maxExecutors": 2,
    "spark.executor.instances": 0,
}


@pytest.fixture(scope="module")
def local(cluster, spark, tmp_path_factory):
    """The model of local mode. Its corpus is on HDFS and in the bucket, beside an older model."""
    folder = cluster.client.path("/project/data")
    folder.mkdir(exist_ok=True)
    (folder / "corpus").write_text("\n".join(topic_sentences()))
    (folder / "more").write_text("\n".join(topic_sentences(topics=5, seed=1)))
    for name in ("replaced", "kept"):
        random_model().save(folder / name / "one", overwrite=True)
    for root in ("hdfs:///", "s3a://bucket/"):
        cluster.fs("-put", "-f", "data/corpus", "data/more", "data/replaced", "data/kept", root)
    output = tmp_path_factory.mktemp("local") / "model"
    main(["train", f"--input={folder / 'corpus'}", f"--output={output}", *FLAGS])
    return w2v_spark.load(output)


def assert_same(model, local):
    assert list(model.words) == list(local.words)
    np.testing.assert_array_equal(model.vectors, local.vectors)
    np.testing.assert_array_equal(model.output_vectors, local.output_vectors)


def only_model_in(folder):
    assert [path.name for path in folder.iterdir()] == ["one"]
    return w2v_spark.load(folder / "one")


def last_application(cluster):
    return cluster.applications()[-1]["id"]


def test_cluster_mode_with_the_archive_gives_the_bytes_of_local_mode(cluster, local):
    job = "".join(f"{name.replace('-', '_')} = {value}\n" for name, value in SETTINGS.items())
    cluster.client.write("/project/job.toml", job)
    cluster.client.run(*manual.command("cluster", "archive"))

    assert_same(only_model_in(cluster.download("hdfs:///models")), local)
    application = last_application(cluster)
    assert "numba kernel" in cluster.driver_log(application)
    events = cluster.events(application)
    assert_the_site_was_in_force(events)
    hosts = {event["Task Info"]["Host"] for event in of_kind("TaskEnd", events)}
    assert hosts == {"worker1", "worker2"}


def test_a_run_on_s3_outlives_an_executor_and_its_driver_and_then_speculation(
    cluster, local, tmp_path
):
    """In client mode, with the parameters on the executors: first the archive, then the zip."""
    paths = {"input": "s3a://bucket/corpus", "output": "s3a://bucket/replaced/one"}
    flags = [*FLAGS, "--parameters=executors", "--checkpoint-seconds=0", "--overwrite", "--resume"]
    log, host = tmp_path / "log", cluster.workers[0]
    first = manual.command("client", "archive", *flags, **paths)
    with cluster.client.running(*first, log=log) as driver:
        wait_for("state: RUNNING", log, driver)
        wait_for("Plan:", log, driver)
        wait_for("round 1/4", log, driver)
        (executor,) = host.processes(EXECUTOR)
        used = {file.path for each in executor.children(True) for file in each.memory_maps()}
        executor.kill()
        wait_for("Checkpoint after round 2", log, driver)
    assert "Lost executor" in log.read_text()
    assert any("/packages/numpy/" in path for path in used)
    assert not [path for path in used if "site-packages" in path]
    assert len(w2v_spark.load(cluster.download(paths["output"]))) == len(random_model())

    cluster.kill(last_application(cluster))
    second = manual.command("client", "zip", *flags, properties=EAGER_SPECULATION, **paths)
    assert "Resuming after round" in cluster.client.run(*second)
    assert_same(only_model_in(cluster.download("s3a://bucket/replaced")), local)
    events = cluster.events(last_application(cluster))
    assert_the_site_was_in_force(events)
    assert any(event["Task Info"]["Speculative"] for event in of_kind("TaskEnd", events))


def test_a_run_that_yarn_kills_resumes_under_dynamic_allocation(cluster, local, tmp_path):
    """In cluster mode with the zip, with the parameters on the executors and all on HDFS."""
    flags = [*FLAGS, "--parameters=executors", "--work-dir=hdfs:///work", "--checkpoint-seconds=0"]
    flags += ["--overwrite", "--resume"]
    paths, before = {"output": "hdfs:///replaced/one"}, len(cluster.applications())
    first = manual.command("cluster", "zip", *flags, **paths)
    with cluster.client.running(*first, log=tmp_path / "log") as client:
        wait_for("state: RUNNING", tmp_path / "log", client)
        application = cluster.applications()[before]["id"]
        while "Checkpoint after round 2" not in (said := cluster.driver_log(application)):
            assert client.poll() is None, said[-8000:]
            time.sleep(0.1)
        cluster.kill(application)
        assert client.wait(300) != 0

    second = manual.command("cluster", "zip", *flags, properties=ON_DEMAND, **paths)
    cluster.client.run(*second)
    assert "Resuming after round" in cluster.driver_log(last_application(cluster))
    assert_same(only_model_in(cluster.download("hdfs:///replaced")), local)
    assert not any(cluster.download("hdfs:///work").iterdir())
    events = cluster.events(last_application(cluster))
    first_job, first_executor = (of_kind(kind, events)[0] for kind in ("JobStart", "ExecutorAdded"))
    assert events.index(first_job) < events.index(first_executor)


def test_updates_bulk_jobs_and_the_sites_catalog(cluster, local):
    """In client mode with the zip. Each job reads from one store and writes to the other."""
    here, there = "hdfs:///jobs", "s3a://bucket/jobs"
    table = "CREATE TABLE sentences (text STRING) STORED AS TEXTFILE LOCATION 'hdfs:///hive/text'"
    update = ["train", "--input=s3a://bucket/more", f"--init-from={there}/first", *FLAGS]
    steps = [
        table,
        "INSERT INTO sentences SELECT value FROM text.`hdfs:///corpus`",
        ["train", "--table=sentences", f"--output={there}/first", *FLAGS],
        [*update, f"--output={here}/second"],
        ["neighbors", f"{here}/second", "-k=5", f"--output={there}/near"],
        ["neighbors", f"{here}/second", "-k=2", f"--output={there}/near", "--overwrite"],
        ["embed", f"{there}/first", "--input=s3a://bucket/corpus", f"--output={here}/embedded"],
        ["recommend", f"{there}/first", "-k=2", "--output-table=lists"],
    ]
    script = "tests/integration/hadoop/several_jobs.py"
    cluster.client.run(*manual.command("client", "zip", json.dumps(steps), script=script))

    here, there = cluster.download(here), cluster.download(there)
    assert {path.name for path in here.iterdir()} == {"second", "embedded"}
    assert {path.name for path in there.iterdir()} == {"first", "near"}
    assert_same(w2v_spark.load(there / "first"), local)
    updated = w2v_spark.load(here / "second")
    assert (len(updated), topic_purity(updated)) == (50, 1)
    assert updated.counts.sum() == 2 * local.counts.sum()

    near = pq.read_table(there / "near").to_pylist()
    assert sorted((row["word"], row["rank"], row["neighbor"]) for row in near) == sorted(
        (word, rank, found.word)
        for word in updated.words
        for rank, found in enumerate(updated.most_similar(word, k=2), 1)
    )
    embedded = pq.read_table(here / "embedded").to_pylist()
    assert len(embedded) == 1200
    for row in embedded[::100]:
        mean = np.mean([local[word] for word in row["value"].split()], axis=0)
        np.testing.assert_allclose(row["vector"], mean, atol=1e-5)
    lists = pq.read_table(cluster.download("hdfs:///warehouse/lists")).to_pylist()
    assert sorted((row["word"], row["recommended"]) for row in lists) == sorted(
        (word, found.word) for word in local.words for found in local.recommend([word], k=2)
    )


@pytest.mark.parametrize("root", ["hdfs://", "s3a://bucket"])
def test_a_command_without_spark_opens_the_sites_storage(cluster, local, root):
    export = ["export", f"{root}/kept/one", "--format=numpy", f"--output={root}/kept/vectors.npz"]
    cluster.client.run(".venv/bin/python", "-m", "w2v_spark", *export)
    with np.load(cluster.download(f"{root}/kept") / "vectors.npz") as exported:
        np.testing.assert_array_equal(exported["vectors"], random_model().vectors)
