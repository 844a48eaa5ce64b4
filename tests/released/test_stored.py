"""What release 0.1.0 stored, from made-up text and orders. Never remake these files."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel

import w2v_spark
from tests.planted import topic_purity

HERE = Path(__file__).parent


@pytest.mark.parametrize("objective", ["negative", "hierarchical"])
def test_a_checkpoint_resumes_and_finishes(spark, tmp_path, objective):
    folder = shutil.copytree(HERE / f"{objective}.checkpoint", tmp_path / "model.checkpoint")
    stored = json.loads((folder / "state-000003.json").read_text())["history"]
    shape = {"dim": 12, "sample": 0.01, "epochs": 12, "rounds": 6, "warmup_tokens": 500}
    settings = w2v_spark.Settings(
        objective=objective, partitions=2, resume=True, output=tmp_path / "model", **shape
    )
    model = w2v_spark.train(spark.read.text(str(HERE / "corpus.txt")), settings)
    rounds = model.manifest["rounds"]
    assert (rounds[:3], [each["round"] for each in rounds[3:]]) == (stored, [3, 4, 5, 6])
    assert rounds[3]["loss"] < stored[1]["loss"]
    assert topic_purity(model) == 1
    assert not folder.exists()


def test_a_pickle_keeps_its_tree_and_phrases():
    model = pickle.loads((HERE / "hierarchical.pickle").read_bytes())
    assert model.tree.vectors[0, :2] == pytest.approx([-0.4940146, 0.83871853])
    assert np.array_equal(model.embed("Ice cream!"), model.vector("ice_cream"))


@pytest.mark.parametrize("stored", ["baskets", "baskets.pickle"])
def test_a_basket_model_answers_as_it_did(stored):
    path = HERE / stored
    model = w2v_spark.load(path) if path.is_dir() else pickle.loads(path.read_bytes())
    assert model.describe("t0") == {"word": "t0", "count": 74, "name": "teapot", "category": "tea"}
    assert model.recommend(["teapot", "t1"], k=2) == [
        ("t2", pytest.approx(0.3412835, rel=1e-4)),
        ("t3", pytest.approx(0.2311487, rel=1e-4)),
    ]
    assert model.recommend("g2", k=1, popularity=1) == [("g1", pytest.approx(0.4097347, rel=1e-4))]
    assert model.manifest["baskets"][0]["hit_rate"] == pytest.approx(69 / 87)


def test_a_saved_pipeline_keeps_its_params(spark):
    stage = Pipeline.load(str(HERE / "pipeline")).getStages()[1]
    assert (stage.getVectorSize(), stage.getMaxIter(), stage.getWindowSize()) == (6, 5, 3)
    assert (stage.getInputCol(), stage.getObjective()) == ("words", "hierarchical")


def test_a_fitted_pipeline_transforms_as_it_did(spark):
    frame = spark.createDataFrame([("t0w1 t0w2 unknown",)], "text string")
    row = PipelineModel.load(str(HERE / "fitted-pipeline")).transform(frame).first()
    np.testing.assert_allclose(row.vector[:3], [0.8620934, -0.5349360, 0.2049948], rtol=1e-5)
