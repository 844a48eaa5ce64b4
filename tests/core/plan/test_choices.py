import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2v_spark.core.merge.parameters import Parameters
from w2v_spark.core.plan import choices as planning
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.sgd.kernels import compiled, vectorized
from w2v_spark.core.sgd.replica import Replica
from w2v_spark.core.sgd.tables import Prediction, Tables
from w2v_spark.core.sgd.windows import Windows

ZIPF = 10**7 // np.arange(1, 5000)


@given(st.integers(1, 10**12), st.integers(1, 50), st.integers(1, 4096))
def test_automatic_rounds_repeat_no_block_of_a_large_cell(tokens, epochs, partitions):
    rounds = planning.choose_rounds(tokens, epochs, partitions, Prediction())
    plan = Plan(tokens, epochs, partitions, rounds, 0, 0.05)
    assert rounds % epochs == 0 or plan.blocks_in_cell == 1


@pytest.mark.parametrize(
    ("new_share", "baskets", "rate"), [(1, False, 0.05), (1, True, 0.1), (0.25, True, 0.025)]
)
def test_an_ordinary_vocabulary_gets_the_documented_rate(new_share, baskets, rate):
    with_an_absent_word = np.append(ZIPF, 0)
    form = Prediction(sample=1e-3)
    assert planning.choose_learning_rate(form, with_an_absent_word, new_share, baskets) == rate


@pytest.mark.parametrize("kernel", [compiled, vectorized])
@pytest.mark.parametrize("architecture", ["skipgram", "cbow"])
@pytest.mark.parametrize("words", [2, 3])
def test_a_toy_vocabulary_is_stable_at_the_automatic_rate(kernel, architecture, words):
    random = np.random.default_rng(0)
    ids = random.integers(0, 3, 20_000) if words == 3 else np.arange(20_000) % 2
    form, counts = Prediction(architecture, window=20, negative=5), np.bincount(ids)
    task, rate = Tables.of(form, counts), planning.choose_learning_rate(form, counts, 1, False)
    replica = Replica.of(Parameters.initial(words, words, 100, seed=1).matrix)
    windows = Windows.draw(Sentences.from_lists([ids.tolist()]), task, random)
    kernel.train(replica, task, windows, (rate, rate), 1)
    assert np.linalg.norm(replica.matrix, axis=1).max() < 50
