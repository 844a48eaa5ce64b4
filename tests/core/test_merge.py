import numpy as np
import pytest

from w2v_spark.core.merge import rules as merge
from w2v_spark.core.merge.deltas import Delta, DeltaSum
from w2v_spark.core.merge.parameters import Parameters
from w2v_spark.core.sgd.replica import Replica

WORDS, DIM = 30, 4
RANDOM = np.random.default_rng(0)
BEFORE = RANDOM.normal(size=(2 * WORDS, DIM)).astype("f4")
CHANGE = (RANDOM.normal(size=BEFORE.shape) / 10).astype("f4")


def merged_move(replicas, activity, change=CHANGE, touched=None, rule=merge.merge_by_curvature):
    parameters, rows = Parameters(BEFORE.copy(), WORDS), np.arange(2 * WORDS)
    activity, touched = np.broadcast_arrays(activity, touched or replicas, rows)[:2]
    blocks = parameters.blocks()
    rule(parameters, [Delta(rows[b], change[b], activity[b], touched[b]) for b in blocks], replicas)
    return parameters.matrix - BEFORE


def test_rows_that_have_barely_begun_take_the_sum():
    np.testing.assert_allclose(merged_move(8, 1e-9), CHANGE, atol=1e-5)


def test_rows_that_have_converged_take_the_mean():
    np.testing.assert_allclose(merged_move(8, 1e9), CHANGE / 8, atol=1e-5)


def test_one_replica_keeps_its_own_move():
    np.testing.assert_allclose(merged_move(1, 5.0), CHANGE, atol=1e-5)


def test_between_the_limits_each_direction_follows_its_curvature():
    activity = RANDOM.uniform(1, 20, 2 * WORDS)
    mean, expected = BEFORE + CHANGE / 3, []
    for own, other in ((slice(WORDS), slice(WORDS, None)), (slice(WORDS, None), slice(WORDS))):
        moment = (mean[other].T * activity[other]) @ mean[other] / activity[other].sum()
        for change, h in zip(CHANGE[own], activity[own], strict=True):
            x = 2 * merge.SLOPE * h * moment
            expected.append(np.linalg.solve(np.eye(DIM) + x, (np.eye(DIM) + x / 8) @ change))
    np.testing.assert_allclose(merged_move(8, activity, touched=3), expected, atol=1e-5)


def test_no_row_goes_far_beyond_the_mean():
    beyond = merged_move(64, 1e-12, CHANGE * 1000) - CHANGE * 1000 / 64
    assert np.linalg.norm(beyond, axis=1) == pytest.approx(merge.MAX_EXTRAPOLATION, rel=1e-4)


def test_the_plain_mean_divides_by_all_replicas():
    move = merged_move(8, 1.0, touched=2, rule=merge.merge_by_mean)
    np.testing.assert_allclose(move, CHANGE / 8, atol=1e-6)


def test_only_touched_rows_travel_and_they_add_up():
    block, total = slice(10, 20), DeltaSum(slice(10, 20), DIM)
    for rows in ([3, 11, 12], [12, 19]):
        replica = Replica.of(BEFORE)
        replica.matrix[rows] += 1
        replica.activity[rows] = 0.5
        total.add(replica.delta(block, BEFORE[block]))
    result = total.result()
    assert (result.rows.tolist(), result.replicas.tolist()) == ([11, 12, 19], [1, 2, 1])
    assert result.activity.tolist() == [0.5, 1, 0.5]
    np.testing.assert_allclose(result.change, [[1] * DIM, [2] * DIM, [1] * DIM], atol=1e-6)
