import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.model.samples import kitchen_model, random_model
from w2v_spark import UserError
from w2v_spark.model.selection import allowed_rows, read_ids

SHOP = kitchen_model()
IDS = st.none() | st.sets(st.integers(0, 14))


@given(IDS, IDS, st.sampled_from([None, "kitchen", ["Living  Room"]]), st.integers(1, 5))
def test_rules_apply_before_the_top_k(only, exclude, category, k):
    def passes(item):
        in_category = category is None or (item < 4) == (category == "kitchen")
        return in_category and (only is None or item in only) and item not in (exclude or ())

    expected = [match for match in SHOP.most_similar(1, k=12) if passes(int(match.word))]
    assert SHOP.most_similar(1, k=k, only=only, exclude=exclude, category=category) == expected[:k]


def test_an_id_may_be_a_number_a_name_or_alone():
    assert np.flatnonzero(allowed_rows(SHOP, [1.0, np.int64(2), "Red Rug"])).tolist() == [1, 2, 8]
    assert np.flatnonzero(allowed_rows(SHOP, "10")).tolist() == [10]


def test_a_category_that_cannot_match_is_refused():
    with pytest.raises(UserError, match="nearest are 'kitchen'"):
        SHOP.most_similar(1, category="kichen")
    with pytest.raises(UserError, match="--category-column"):
        random_model().most_similar("w1", category="kitchen")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", "\ufeff007\r\n\r\n a, b \r\n"),
        ("ids.csv", '007,5\n"a, b",6\n'),
        ("ids.csv", "stock;ID\n5;007\n6;a, b\n;\n"),
        ("ids.tsv", "item\n007\na, b"),
    ],
)
def test_ids_are_read_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_ids(str(tmp_path / name)) == ["007", "a, b"]


def test_ids_are_read_from_a_parquet_folder(tmp_path):
    pq.write_table(pa.table({"n": [0, 0], "id": [7.0, None]}), tmp_path / "part-0.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read_ids(str(tmp_path)) == ["7"]
    with pytest.raises(UserError, match="no list of ids"):
        read_ids(str(tmp_path / "absent.parquet"))


def test_similar_takes_the_rules_from_files(tmp_path, run_cli, caplog):
    SHOP.save(model := tmp_path / "model")
    (only := tmp_path / "only.txt").write_text("1\n5\n6\n99\n")
    (exclude := tmp_path / "exclude.txt").write_text("6\n")
    rules = "--only", only, "--exclude", exclude, "--category", "living room"
    [answer] = json.loads(run_cli("similar", model, 0, *rules, "--json")[1])
    assert [match["word"] for match in answer["matches"]] == ["5"]
    only.write_text("SKU-1\n")
    assert "none of the ids of --only" in run_cli("similar", model, 0, *rules)[2] + caplog.text


def test_a_whole_table_is_not_taken_for_its_ids():
    table = pa.table({"id": ["1"]})
    for choice in (table, table.to_pandas()):
        with pytest.raises(UserError, match="one column"):
            SHOP.most_similar(2, exclude=choice)
