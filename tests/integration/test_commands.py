"""Whole commands that take too long for `make test`."""

import os
import pty
import subprocess
from contextlib import suppress

import numpy as np

import w2v_spark
from tests.integration.processes import BIN, PROJECT, run
from tests.planted import topic_sentences


def test_separate_executors_under_low_limits_give_the_same_vectors(spark, run_cli, tmp_path):
    corpus, here, there = tmp_path / "corpus.txt", tmp_path / "here", tmp_path / "there"
    corpus.write_text("\n".join(topic_sentences(3000, topics=400)))
    flags = ["--input", corpus, "--dim", "300", "--min-count", "1", "--sample", "0"]
    flags += ["--epochs", "1", "--rounds", "1", "--partitions", "3", "--warmup-tokens", "0"]
    assert run_cli("train", *flags, "--output", here)[0] == 0
    limits = {
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.kryoserializer.buffer.max": "1m",
        "spark.rpc.message.maxSize": "1",
        "spark.driver.maxResultSize": "2m",
        "spark.ui.enabled": "false",
    }
    run(
        BIN / "spark-submit",
        *("--master", "local-cluster[2,1,1024]"),
        *(f"--conf={name}={value}" for name, value in limits.items()),
        PROJECT / "jobs/train.py",
        *(*flags, "--output", there),
        PATH=f"{BIN}:{os.environ['PATH']}",
    )
    model = w2v_spark.load(there)
    assert model.vectors.nbytes > 4e6
    np.testing.assert_array_equal(w2v_spark.load(here).vectors, model.vectors)


def test_the_demo_shows_a_bar_on_a_terminal_and_neighbours_that_make_sense():
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [BIN / "w2v-spark", "demo"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=environment,
        text=True,
    ) as demo:
        os.close(terminal)
        shown = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError), os.fdopen(reader, "rb", 0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
        lines = demo.stdout.read().splitlines()
    assert demo.returncode == 0
    assert all(part in shown.decode() for part in ("━", "round 5/5", "loss", "words/s", "left"))
    assert "minimum" in next(line for line in lines if line.startswith("  maximum"))
    assert any("w2v-spark train --input" in line for line in lines)
