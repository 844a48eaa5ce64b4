"""Data is learned once, and new data is always learned."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import w2v_spark
from tests.planted import frame_of, topic_sentences
from w2v_spark import Settings, UserError, pipeline
from w2v_spark.core import digests
from w2v_spark.core.digests import Digests
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.run import learned
from w2v_spark.run.learned import AlreadyLearned, Learned

QUICK = {"dim": 8, "epochs": 1, "rounds": 1, "min_count": 1}


def counts_of(model):
    return dict(zip(model.words, model.counts.tolist(), strict=True))


def test_a_day_of_text_is_learned_once_wherever_its_files_are(spark, run_cli, tmp_path):
    model = tmp_path / "model"
    monday = [*topic_sentences(200), "t0w1 slow"]
    # The same words in another order, and one that now joins the vocabulary.
    tuesday = [" ".join(row.split()[::-1]) for row in monday]

    def train(name, *files, flags=("--init-from", model, "--output", model, "--overwrite")):
        (tmp_path / name).mkdir()
        for number, rows in enumerate(files):
            (tmp_path / name / f"{number}.txt").write_text("\n".join(rows))
        quick = ("--dim=8", "--epochs=1", "--min-count=2")
        return run_cli("train", "--input", tmp_path / name, *quick, *flags)

    train("monday", monday, flags=("--output", model))
    train("tuesday", tuesday)
    assert counts_of(w2v_spark.load(model)) == Counter(" ".join(monday + tuesday).split())
    before = (model / "manifest.json").read_bytes()

    status, _, said = train("moved", monday[:70:-1], monday[:71])
    assert status == 0 and "already learned" in said
    status, _, said = train("grown", tuesday, topic_sentences(200, seed=9))
    assert status == 2 and "Give only the new data" in said
    assert (model / "manifest.json").read_bytes() == before

    flags = ("--init-from", model, "--output", tmp_path / "copy", "--resume")
    assert train("both", monday, tuesday, flags=flags)[0] == 0
    copy, model = w2v_spark.load(tmp_path / "copy"), w2v_spark.load(model)
    np.testing.assert_array_equal(copy.vectors, model.vectors)
    assert copy.tables == model.tables


def orders(day, seed=None, ids=None):
    baskets = topic_sentences(60, words=6, length=3, seed=day if seed is None else seed)
    return [
        (f"{ids or day}-{number}", item, f"2026-01-0{day}")
        for number, basket in enumerate(baskets)
        for item in {*basket.split(), "bag"}
    ]


@pytest.fixture
def shop(spark, tmp_path):
    def update(lines, **changes):
        model = tmp_path / "model"
        settings = {"basket_column": "order", "item_column": "sku", **QUICK, **changes}
        places = {"output": model, "init_from": model if model.exists() else None}
        frame = spark.createDataFrame(lines, "order string, sku string, day string")
        outcome = pipeline.run(frame, Settings(overwrite=True, resume=True, **places, **settings))
        return outcome.status, counts_of(outcome.model)["bag"]

    return update


def test_only_the_new_baskets_of_a_window_are_learned(shop):
    assert shop(orders(1) + orders(2)) == ("published", 120)
    assert shop(orders(2) + orders(3)) == ("published", 180)
    assert shop(orders(1)[::-1]) == ("unchanged", 180)
    # Other customers have bought the same as on day 3.
    assert shop(orders(4, seed=3)) == ("published", 240)
    # The order numbers of day 1 are used again.
    assert shop(orders(5, ids=1)) == ("published", 300)


def test_what_followed_the_holdouts_time_is_still_to_be_learned(shop):
    lines = orders(1) + orders(2)
    assert shop(lines, time_column="day", holdout_after="2026-01-02") == ("published", 60)
    assert shop(lines, time_column="day") == ("published", 120)


def test_baskets_without_ids_are_learned_once_unless_that_is_asked_for(spark, tmp_path):
    baskets = frame_of(spark, [row.replace(" ", ",") for row in topic_sentences(100)])
    first = w2v_spark.train(baskets, Settings(baskets=True, output=tmp_path / "m", **QUICK))
    for learn_again, times in (False, 1), (True, 2):
        settings = Settings(baskets=True, init_from=tmp_path / "m", learn_again=learn_again)
        model = w2v_spark.train(baskets, settings.model_copy(update=QUICK))
        assert model.counts.sum() == times * first.counts.sum()


def test_a_stored_model_knows_the_days_that_it_has_learned(spark, run_cli, tmp_path):
    stored = Path(__file__).parents[1] / "released/0.2.0"
    model = shutil.copytree(stored / "updated", tmp_path / "model")
    status, _, said = run_cli(
        *("train", "--input", stored / "next-day.csv", "--init-from", model, "--output", model),
        *("--overwrite", "--basket-column", "order", "--item-column", "sku"),
    )
    assert status == 0 and "already learned" in said


def digested(rows):
    return Digests.of_sentences(TokenBlock.from_lists(rows))


def verdict(earlier, today):
    try:
        Learned(tuple(map(digested, earlier))).check_counted(digested(today), "sentences")
    except AlreadyLearned:
        return "learned"
    except UserError:
        return "overlaps"
    return "new"


def searches(seed, size, kinds):
    """Short rows that people often repeat. `kinds` draws which row each is."""
    numbers = kinds(np.random.default_rng(seed), size)
    return [[f"a{n % 50}", f"b{n // 50 % 50}", f"c{n // 2500 % 50}", f"d{n}"] for n in numbers]


KINDS = {
    "unique": lambda random, size: random.integers(10**9, size=size),
    "zipf": lambda random, size: random.zipf(1.3, size),
    "even": lambda random, size: random.integers(3000, size=size),
    "few": lambda random, size: random.integers(30, size=size),
}


@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_repeat_by_chance_are_new_data(kind):
    for seed, (earlier, today) in enumerate([(3000, 3000), (200, 20_000), (20_000, 200)] * 5):
        days = (
            searches(2 * seed + n, size, KINDS[kind]) for n, size in enumerate((earlier, today))
        )
        assert verdict([next(days)], next(days)) == "new"


def test_lines_that_every_day_has_are_new_data():
    footer = searches(0, 200, KINDS["unique"])
    monday, tuesday = (searches(seed, 800, KINDS["unique"]) + footer for seed in (1, 2))
    assert verdict([monday], tuesday) == "new"


@pytest.mark.parametrize("most", [digests.MOST_COUNTED, 400])
@pytest.mark.parametrize("kind", ["unique", "zipf"])
def test_rows_that_are_read_again_are_noticed(monkeypatch, kind, most):
    monkeypatch.setattr(digests, "MOST_COUNTED", most)
    one, two, three = (searches(seed, 3000, KINDS[kind]) for seed in range(3))
    assert verdict([one, two], one[::-1]) == verdict([one, two], two + one) == "learned"
    assert verdict([one], one + two) == verdict([one + two], two + three) == "overlaps"
    assert verdict([one + two], two) == ("overlaps" if most == 400 else "learned")


def test_digests_do_not_depend_on_how_the_rows_are_split():
    rows = searches(1, 5000, KINDS["zipf"])
    whole = digested(rows).thinned(300)
    parts = (part for some in (rows[:99], rows[99:]) for _, part in digested(some).scatter(3))
    summed = Digests.summed(parts, 300)
    assert (summed.limit, summed.total) == (whole.limit, whole.total)
    np.testing.assert_array_equal([summed.keys, summed.values], [whole.keys, whole.values])


def test_a_sentences_digest_fits_many_other_tokens_and_stays_as_it_was_stored():
    keys = [digested([["card", str(number)]]).keys[0] for number in range(1000)]
    assert len(set(keys)) == 64
    assert keys[0] == 2310546070584371100


def test_a_long_history_stays_bounded_and_still_knows_every_day(monkeypatch):
    monkeypatch.setattr(learned, "MOST_NAMED", 4000)
    random, history, days = np.random.default_rng(1), Learned(), []
    for number in range(20):
        keys = np.sort(random.integers(digests.ALL_KEYS, size=1000))
        days.append(Digests("named", keys, keys // 2, total=1 << number))
        history = history.with_run(days[-1])
    assert sum(map(len, history.runs)) <= 4000
    for day in days:
        with pytest.raises(AlreadyLearned):
            history.known_baskets(day)
    most_of = [Digests("named", day.keys[9:], day.values[9:]) for day in days]
    np.testing.assert_array_equal(history.known_baskets(most_of[-1]), days[-1].values)
    with pytest.raises(UserError, match="only a sample"):
        history.known_baskets(most_of[0])


@pytest.mark.parametrize(("changed", "known"), [(5, 100), (30, None), (80, 0)])
def test_ids_with_other_items_are_amended_or_growing_or_used_again(changed, known):
    ids = np.arange(1, 101)
    history = Learned((Digests("named", ids, ids, total=1),))
    today = Digests("named", ids, ids + 1000 * (ids <= changed))
    if known is None:
        with pytest.raises(UserError, match="other items now"):
            history.known_baskets(today)
    else:
        assert len(history.known_baskets(today)) == known


def test_known_baskets_are_left_out_over_spark_connect(connect, tmp_path):
    lines = {"basket_column": "order", "item_column": "sku", **QUICK}
    for days, place in (orders(1), "output"), (orders(1) + orders(2), "init_from"):
        frame = connect.createDataFrame(days, "order string, sku string, day string")
        model = w2v_spark.train(frame, Settings(**lines, **{place: tmp_path / "model"}))
    assert counts_of(model)["bag"] == 120
