import os
import subprocess
import sys

import numpy as np
import pyspark
import pytest

import w2v_spark
from tests.integration.processes import free_port
from tests.planted import topic_sentences

FLAGS = ["--dim", "17", "--sample", "0", "--epochs", "2", "--rounds", "2", "--partitions", "3"]
FLAGS += ["--warmup-tokens", "1000"]
COMMAND = [sys.executable, "-m", "w2v_spark"]


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(topic_sentences()))
    return path


def run(*command, **environment):
    command, environment = list(map(str, command)), os.environ | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_another_process_on_one_core_gives_the_same_vectors_and_no_noise(spark, run_cli, corpus):
    here, there = corpus.with_name("here"), corpus.with_name("there")
    assert run_cli("train", "--input", corpus, "--output", here, *FLAGS)[0] == 0
    done = run(
        *COMMAND, "train", "--input", corpus, "--output", there, *FLAGS, "--master", "local[1]"
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert all(line[2] == line[5] == ":" for line in done.stderr.splitlines()), done.stderr
    assert "numba kernel" in done.stderr
    assert "round 2/2  loss" in done.stderr
    np.testing.assert_array_equal(w2v_spark.load(here).vectors, w2v_spark.load(there).vectors)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Spark needs Java, and there is none in JAVA_HOME"),
        (["--negative", "0"], "--negative"),
        (["--input", "no-such-folder"], "no-such-folder"),
        (["--init-from", "no-such-model"], "no-such-model"),
        (["--stop-words", "no-such-list"], "--stop-words file no-such-list"),
    ],
)
def test_mistakes_get_one_message_before_spark_starts(corpus, tmp_path, flags, message):
    flags = ["--input", corpus, "--output", tmp_path / "model", *flags]
    done = run(*COMMAND, "train", *flags, JAVA_HOME=str(tmp_path))
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert message in line


def test_a_connect_server_that_is_down_is_a_failure_to_retry(corpus, tmp_path):
    if pyspark.__version__ < "4":
        pytest.skip("needs Spark 4")
    program = "import w2v_spark.cli as c, w2v_spark.spark.session as s\n"
    program += "s.FIRST_CALL_RETRIES = 0; c.main()"
    flags = [
        "--input",
        corpus,
        "--output",
        tmp_path / "m",
        f"--master=sc://127.0.0.1:{free_port()}",
    ]
    done = run(sys.executable, "-c", program, "train", *flags)
    assert done.returncode == 1
    assert done.stderr.startswith("error: No Spark Connect server answers at sc://127.0.0.1")


def test_a_misspelt_key_in_the_job_file_is_refused(run_cli, tmp_path):
    (tmp_path / "job.toml").write_text("epoch = 3")
    status, _, error = run_cli("train", "--config", tmp_path / "job.toml")
    assert (status, error) == (2, "error: There is no setting 'epoch'. Did you mean 'epochs'?\n")


def test_a_dry_run_prints_the_plan_and_writes_nothing(spark, run_cli, corpus):
    status, _, log = run_cli("train", "--input", corpus, "--dry-run", *FLAGS)
    assert status == 0
    assert all(part in log for part in ("40 words x 17", "2 on 3 partitions", "on the driver"))
    assert "loss" not in log


def test_a_failed_gate_exits_with_3_and_publishes_nothing(spark, run_cli, corpus, tmp_path):
    pairs = tmp_path / "pairs.txt"
    pairs.write_text("t0w1\tt0w2\t0\nt1w1\tt1w2\t1\nt0w1\tt1w1\t9\nt2w1\tt3w1\t8\n")
    job = tmp_path / "job.toml"
    for gate in ("min_vocab = 41", f"[min_scores]\n'{pairs}' = 0.5"):
        job.write_text(f"checkpoint_seconds = 0\n{gate}")
        status, _, log = run_cli(
            "train", "--config", job, "--input", corpus, "--output", tmp_path / "m", *FLAGS
        )
        assert (status, "A quality gate failed" in log) == (3, True)
        assert not (tmp_path / "m").exists()
    # The second gate is missed after training, which a rerun with another gate need not repeat.
    assert sorted(tmp_path.iterdir()) == [corpus, job, tmp_path / "m.checkpoint", pairs]
