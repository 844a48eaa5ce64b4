import numpy as np
import pytest

import w2v_spark
from tests.planted import frame_of, topic_purity, topic_sentences
from w2v_spark import Settings, UserError

QUICK = {"sample": 0, "epochs": 3, "rounds": 1}


def day(number):
    """Topic 0 is never seen again, and topic 1 gains a word each day but the third."""
    rows = [row for row in topic_sentences(seed=number) if not row.startswith("t0")]
    return rows if number == 3 else [row.replace("t1w0", f"t1w{10 + number}") for row in rows]


@pytest.mark.parametrize(
    ("objective", "days"), [("negative", 5), ("hierarchical", 5), ("nce", 1), ("softmax", 1)]
)
def test_updates_add_words_and_keep_the_space(spark, tmp_path, objective, days):
    settings = Settings(output=tmp_path / "0", objective=objective, dim=17, **QUICK)
    first = w2v_spark.train(frame_of(spark, topic_sentences()), settings)
    tokens = first.counts.sum()
    for number in range(1, days + 1):
        earlier, output = tmp_path / str(number - 1), tmp_path / str(number)
        settings = Settings(init_from=earlier, output=output, **QUICK)
        model = w2v_spark.train(frame_of(spark, day(number)), settings)
        tokens += 8 * len(day(number))

    new_words = {f"t1w{10 + number}" for number in range(1, days + 1) if number != 3}
    assert set(model.words) == set(first.words) | new_words
    assert model.counts.sum() == tokens
    assert (np.diff(model.counts) <= 0).all()
    assert model.manifest["settings"]["objective"] == objective
    assert topic_purity(model) == 1
    np.testing.assert_array_equal(model.vector("t0w3"), first.vector("t0w3"))
    for word in first.words:
        assert first.most_similar(model.vector(word), k=1)[0].word[:2] == word[:2]
    assert model.manifest["previous"]["drift"] < 0.05


def test_an_update_keeps_its_shape_and_its_old_words(spark, tmp_path):
    old = w2v_spark.train(
        frame_of(spark, topic_sentences()), Settings(output=tmp_path / "old", dim=17, **QUICK)
    )
    news = frame_of(spark, ["hot hot t1w1 warm"] * 9 + ["t2w2 rare"])
    with pytest.raises(UserError, match="has --dim 17, not 20"):
        w2v_spark.train(news, Settings(init_from=tmp_path / "old", dim=20))
    model = w2v_spark.train(news, Settings(init_from=tmp_path / "old", max_vocab=41, **QUICK))
    assert set(model.words) == {*old.words, "hot"}
    assert model.describe("t2w2")["count"] == old.describe("t2w2")["count"] + 1
