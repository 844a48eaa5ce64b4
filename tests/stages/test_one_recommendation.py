"""Every way to ask for a recommendation gives the same answer."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.model.samples import inflected_model
from w2v_spark import Settings, load, recommend
from w2v_spark.model.formats.serving import export_serving
from w2v_spark.stages.baskets.evaluate import evaluate

K = 3


def served(path, basket):
    """The recipe of docs/serving.md, with every item as a candidate."""
    table = pq.read_table(path).to_pydict()
    rows = [table["word"].index(item) for item in basket]
    logits = np.array(table["query_vector"])[rows] @ np.array(table["candidate_vector"]).T
    scores = np.exp(logits - np.array(table["log_total"])[rows, None]).mean(axis=0)
    scores[rows] = -1
    return [table["word"][row] for row in np.argsort(-scores)[:K]]


def test_subwords_change_no_single_bulk_held_out_or_exported_recommendation(spark, tmp_path):
    plain = inflected_model()
    plain = plain.with_changes(output_vectors=plain.output_vectors / 10)
    plain.with_subwords().save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert np.abs(model.vectors - plain.vectors).max() > 0.1
    random = np.random.default_rng(0)
    baskets = [random.choice(plain.words, 2, replace=False).tolist() for _ in range(40)]
    expected = [[match.word for match in plain.recommend(basket, K)] for basket in baskets]

    assert [[match.word for match in model.recommend(b, K)] for b in baskets] == expected

    frame = spark.createDataFrame(list(enumerate(baskets)), "number int, items array<string>")
    rows = recommend(model, frame, "items", k=K).orderBy("number", "rank").collect()
    assert [row.recommended for row in rows] == [word for words in expected for word in words]

    export_serving(model, str(tmp_path / "served"))
    assert [served(tmp_path / "served", basket) for basket in baskets] == expected

    # Each basket's second item is the first's best partner, so any other ranking scores lower.
    pairs = [([word, plain.recommend(word, 1)[0].word],) for word in plain.words]
    held = spark.createDataFrame(pairs, "items array<string>")
    settings = Settings(baskets=True, text_column="items", holdout_k=1)
    ours, plains = (evaluate(each, held, settings)["baskets"][0] for each in (model, plain))
    assert ours == pytest.approx(plains)
