"""What release 0.2.0 stored, from made-up text and orders. Never remake these files.

`answers.json` has what that release answered, and one vector of each run that was not broken off.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel

import w2v_spark

HERE = Path(__file__).parent / "0.2.0"
ANSWERS = json.loads((HERE / "answers.json").read_text())
SHORT_RUN = ("--rounds", 6, "--partitions", 2, "--warmup-tokens", 500)
TEXT_RUN = (
    *("--input", "text.txt", "--dim", 12, "--sample", 0.01, "--epochs", 12, *SHORT_RUN),
    *("--stop-words", "stop.txt", "--where", "value NOT LIKE '%someone@example.com%'"),
    *("--reader-options.pwd", "made-up-password"),
)
BASKET_RUN = (
    *("--input", "orders.csv", "--basket-column", "order", "--item-column", "sku", "--dim", 8),
    *("--time-column", "time", "--customer-column", "customer", "--item-table", "items.csv"),
    *SHORT_RUN,
)


def as_answered(pairs):
    return [(word, pytest.approx(score, rel=1e-4)) for word, score in pairs]


def after_a_move(flags):
    """Rename the shop's files, and give the flags with their new names and a new password."""
    moved = {"text.txt": "corpus.txt", "stop.txt": "ignored.txt", "items.csv": "catalogue.csv"}
    for old, new in moved.items():
        Path(old).rename(new)
    changed = moved | {"made-up-password": "another-password"}
    return [changed.get(flag, flag) for flag in flags]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A copy of the stored files, as the working directory."""
    monkeypatch.chdir(shutil.copytree(HERE, tmp_path / "shop"))
    return tmp_path / "shop"


@pytest.mark.parametrize("stored", ["text", "text.pickle"])
def test_a_text_model_answers_as_it_did(stored):
    path, answers = HERE / stored, ANSWERS["text"]
    model = w2v_spark.load(path) if path.is_dir() else pickle.loads(path.read_bytes())
    assert model.most_similar("t0w1", k=3) == as_answered(answers["similar"])
    np.testing.assert_allclose(model.vector("t0w11"), answers["unseen"], atol=1e-5)
    np.testing.assert_allclose(model.embed("the New York t1w1"), answers["embed"], atol=1e-5)


@pytest.mark.parametrize("name", ["baskets", "updated"])
def test_a_basket_model_answers_as_it_did(name):
    model, answers = w2v_spark.load(HERE / name), ANSWERS[name]
    assert model.describe("t0")["name"] == "tea item 0"
    assert model.most_similar("t0", k=3) == as_answered(answers["similar"])
    assert model.recommend(["t0", "t1"], k=3) == as_answered(answers["recommend"])
    orders = [["g0", "g1"], ["t2"]]
    assert model.next_purchases(orders, k=3) == as_answered(answers["next_purchases"])


def test_a_saved_pipeline_keeps_its_params(spark):
    stage = Pipeline.load(str(HERE / "pipeline")).getStages()[1]
    assert (stage.getVectorSize(), stage.getMaxIter(), stage.getWindowSize()) == (6, 5, 3)
    assert stage.getWorkDir() == "scratch"


def test_a_fitted_pipeline_transforms_as_it_did(spark):
    frame = spark.createDataFrame([("t0w1 t0w2 unknown",)], "value string")
    row = PipelineModel.load(str(HERE / "fitted-pipeline")).transform(frame).first()
    np.testing.assert_allclose(row.vector, ANSWERS["pipeline"], atol=1e-6)


@pytest.mark.parametrize(
    ("output", "flags", "unbroken", "word"),
    [
        ("driver", TEXT_RUN, "text", "t0w1"),
        ("executors", (*TEXT_RUN, "--parameters", "executors"), "text", "t0w1"),
        ("executors", TEXT_RUN, "text", "t0w1"),
        ("baskets-run", BASKET_RUN, "baskets", "t0"),
    ],
)
def test_a_checkpoint_resumes_to_the_same_vectors_though_its_files_have_moved(
    spark, shop, run_cli, output, flags, unbroken, word
):
    stored = json.loads((shop / f"{output}.checkpoint/state-000003.json").read_text())["history"]
    status, _, log = run_cli("train", *after_a_move(flags), "--output", output, "--resume")
    assert status == 0, log
    written = (shop / output / "manifest.json").read_text() + log
    assert "another-password" not in written
    assert "someone@example.com" not in written
    model = w2v_spark.load(output)
    assert model.manifest["rounds"][:3] == stored
    # Another CPU adds in another order.
    np.testing.assert_allclose(model.vector(word), ANSWERS["unbroken"][unbroken], atol=0.03)
    assert not list(shop.glob(f"{output}.*"))


def test_a_finished_run_is_not_trained_again(spark, shop, run_cli):
    manifest = (shop / "text/manifest.json").read_bytes()
    fits = ("--subwords", "--phrase-passes", 1, "--phrase-threshold", 0.8)
    status, _, log = run_cli(
        "train", *after_a_move(TEXT_RUN), *fits, "--output", "text", "--resume"
    )
    assert status == 0, log
    assert (shop / "text/manifest.json").read_bytes() == manifest
