import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2v_spark.core.merge.deltas import Delta, Total, receive_into, to_send
from w2v_spark.core.merge.parameters import MOST_BLOCKS, Layout

RANDOM = np.random.default_rng(0)
ROWS = (RANDOM.normal(size=(50, 9)) * 10.0 ** RANDOM.integers(-6, 3, (50, 1))).astype("f4")


def received(sent):
    receive_into(rows := np.empty(sent.shape, np.float32), sent)
    return rows


def delta_of(rows, change, activity, compact):
    return Delta.between(rows, to_send(np.zeros_like(change), compact), change, activity)


def test_rows_go_out_in_two_bytes_a_number_rounded_to_the_nearest():
    sent = to_send(ROWS, compact=True)
    assert sent.nbytes == ROWS.nbytes // 2
    np.testing.assert_allclose(received(sent), ROWS, rtol=2**-8)
    assert np.mean(received(sent) / ROWS - 1) == pytest.approx(0, abs=3e-4)


@pytest.mark.parametrize(("compact", "error"), [(True, 1 / 253), (False, 0)])
def test_a_change_returns_to_within_a_step_of_its_own_rows_size(compact, error):
    change = np.vstack([ROWS, np.zeros((1, 9), "f4")])
    delta = delta_of(np.arange(51), change.copy(), np.ones(51), compact)
    assert delta.steps.itemsize == (1 if compact else 4)
    missed = np.abs(Total.of([delta], 51, 9).change - change).max(axis=1)
    assert (missed <= error * np.abs(change).max(axis=1)).all()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_rounding_does_not_hide_a_divergence(poison):
    delta = delta_of(np.arange(1), np.array([[1, poison, -2]], "f4"), np.ones(1), compact=True)
    assert not np.isfinite(Total.of([delta], 1, 3).change).all()


def test_deltas_add_up_by_row():
    deltas = [
        delta_of(np.array(rows), np.ones((2, 3), "f4"), np.full(2, 0.5), compact=True)
        for rows in ([1, 2], [2, 9])
    ]
    total = Total.of(deltas, 10, 3)
    assert (total.rows.tolist(), total.replicas.tolist()) == ([1, 2, 9], [1, 2, 1])
    assert total.activity.tolist() == [0.5, 1, 0.5]
    np.testing.assert_allclose(total.change, [[1] * 3, [2] * 3, [1] * 3])


@given(st.integers(2, 10**8), st.integers(0, 1), st.integers(1, 4096), st.integers(0, 99))
def test_few_blocks_cover_the_rows_and_each_row_is_found_in_its_own(words, lacking, dim, seed):
    layout = Layout(words, words - lacking, dim)
    starts, stops = zip(*((block.start, block.stop) for block in layout.blocks), strict=True)
    assert (0, *stops) == (*starts, layout.rows)
    assert words in starts
    assert len(starts) <= 1.02 * MOST_BLOCKS
    rows = np.unique(np.random.default_rng(seed).integers(0, layout.rows, 30))
    found = [(row, number) for number, span in layout.split(rows) for row in rows[span]]
    assert [row for row, at in found if starts[at] <= row < stops[at]] == rows.tolist()


@pytest.mark.parametrize(
    ("words", "rows", "blocks"),
    [(20_000, 2621, 16), (200_000, 6250, 64), (10**6, 20_971, 96), (10**7, 39_062, 514)],
)
def test_blocks_are_cut_where_stored_checkpoints_have_them(words, rows, blocks):
    layout = Layout(words, words, 100)
    assert (layout.blocks[0], len(layout.blocks)) == (slice(0, rows), blocks)
