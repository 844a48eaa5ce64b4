import numpy as np

from w2v_spark import Settings
from w2v_spark.core.sgd.tables import Prediction
from w2v_spark.run.trials import Sampled, Trial

LINES = {"basket_column": "b", "item_column": "i", "dim": 16}
FORM = Prediction(window=3, fixed_window=True, noise_exponent=0.5)
DAY = 86_400


def trial(baskets, **settings):
    sample = [
        Sampled(str(number), list(map(str, items)), number * DAY / 10, str(number % 300))
        for number, items in enumerate(baskets)
    ]
    return Trial.of(sample, Settings(**LINES, **settings))


def wandering():
    """Each click is near the one before, on a ring of 300 pages."""
    steps = np.random.default_rng(0).integers(1, 12, (800, 8))
    return (steps.cumsum(axis=1) + np.arange(800)[:, None]) % 300


def test_sessions_that_wander_get_a_decay_and_sets_get_none():
    assert trial(wandering(), order_column="t", epochs=5).run(FORM)[1].baskets.decay < 0.8
    assert trial(wandering(), epochs=5).run(FORM)[1].baskets.decay == 1


def test_given_epochs_and_popularity_stay():
    epochs, weights = trial(wandering(), epochs=3, popularity=1.9).run(FORM)
    assert (epochs, weights.baskets.popularity) == (3, 1.9)


def test_the_latest_baskets_validate_and_show_a_trend():
    """The goods on sale change once, and have nothing to do with each other."""
    random = np.random.default_rng(0)
    fashions = [np.arange(20) + (0 if number < 1400 else 20) for number in range(2000)]
    baskets = [{*random.choice(goods, 2), *random.integers(40, 200, 2)} for goods in fashions]
    timed = trial(map(sorted, baskets), time_column="t", customer_column="c", epochs=2)
    assert min(b.seconds for b in timed.validation) > max(b.seconds for b in timed.training)
    weights = timed.run(FORM)[1]
    assert min(weights.baskets.trend, weights.histories.trend) > 0


def test_too_few_baskets_and_a_rate_that_diverges_choose_nothing():
    assert trial(wandering()[:100]).run(FORM) is None
    assert trial(wandering(), learning_rate=1e4).run(FORM) is None
