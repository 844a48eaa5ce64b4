"""Stored models, which are never remade.

Release 0.1.0 trained two on made-up sentences about pets and food. The others have later tables.
"""

from pathlib import Path

import numpy as np
import pytest

from w2v_spark import load

FOLDER = Path(__file__).with_name("format-1")


def test_the_negative_sampling_model_loads():
    model = load(FOLDER / "negative")
    assert (len(model), model.dim, model.manifest["format_version"]) == (27, 6, 1)
    assert (model.words[:3], model.counts[:3].tolist()) == (
        ["cream", "ice", "mèo"],
        [300, 300, 193],
    )
    assert model.vectors[0, :2] == pytest.approx([1.0351728, 0.30545676])
    assert model.output_vectors[0, :2] == pytest.approx([0.69778115, 1.428539])
    assert [word for word, _ in model.most_similar("Cat", k=4)] == ["dog", "rabbit", "mèo", "小狗"]


def test_the_hierarchical_model_loads_with_its_tree_and_phrases():
    model = load(FOLDER / "hierarchical")
    assert model.output_vectors is None
    assert (model.tree.children.shape, model.tree.children[0].tolist()) == ((25, 2), [2, 1])
    assert model.tree.vectors[0, :2] == pytest.approx([-0.4940146, 0.83871853])
    assert np.array_equal(model.embed("Ice cream!"), model.vector("ice_cream"))


@pytest.mark.parametrize("lazy", [False, True])
def test_the_model_with_subwords_composes_as_it_did(lazy):
    model = load(FOLDER / "subwords", lazy=lazy)
    assert model["walking"][:2] == pytest.approx([-0.09113545, -0.24683966], abs=1e-6)
    assert model.vectors[0, :2] == pytest.approx([-0.26215643, -0.5042411])
    assert model.as_trained().vectors[0, :2] == pytest.approx([0.5841155, -0.47074172])


def test_the_model_with_new_items_knows_which_they_are():
    model = load(FOLDER / "new-items")
    assert model["pink mug"][:2] == pytest.approx([1.5147861, 0.30652562])
    assert (len(model), len(model.as_trained())) == (13, 12)
    assert model.tables["waiting"].to_pylist() == [{"word": "50", "count": 2}]
