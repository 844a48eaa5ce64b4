import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions

from tests.model.samples import contents, officer_model, random_model, shop_model
from w2v_spark.stages.apply.bulk import write_table
from w2v_spark.stages.apply.embed import embed
from w2v_spark.stages.apply.neighbors import neighbors


def test_the_top_10_of_every_word_equals_brute_force(spark, tmp_path, run_cli):
    (model := random_model(2500, 12)).save(tmp_path / "model")
    run_cli("neighbors", tmp_path / "model", "--output", tmp_path / "near", "--matrix", "sum")
    table = pq.read_table(tmp_path / "near")
    assert table.column_names == ["word", "rank", "neighbor", "score"]
    assert table["word"].to_pylist() == np.repeat(model.words, 10).tolist()
    assert table["rank"].to_pylist() == [*range(1, 11)] * 2500

    summed = (model.vectors + model.output_vectors).astype(np.float64)
    unit = summed / np.linalg.norm(summed, axis=1, keepdims=True)
    cosines = unit @ unit.T - 3 * np.eye(2500)
    best = -np.sort(-cosines)[:, :10]
    found = np.reshape([int(word[1:]) for word in table["neighbor"].to_pylist()], (2500, 10))
    assert np.allclose(np.take_along_axis(cosines, found, axis=1), best, atol=1e-6)
    assert np.allclose(table["score"].to_numpy(), best.ravel(), atol=1e-6)


def test_neighbours_carry_the_items_columns_and_stop_at_the_vocabulary(spark):
    rows = neighbors(spark, shop_model(), k=10).collect()
    names = {"A1": "Mug", "B2": "Tea Pot", "C3": "Mug", "D4": None}
    assert sorted((row.word, row.word_name, row.neighbor, row.neighbor_name) for row in rows) == [
        (word, names[word], near, names[near]) for word in names for near in names if near != word
    ]


def test_embed_joins_phrases_keeps_columns_and_gives_null_without_words(spark, tmp_path, run_cli):
    (model := officer_model()).save(tmp_path / "model")
    texts = ["Chief Executive Officer!", "the officer", "unknown words", "", None]
    rows = pa.table({"row.id": range(5), "body": texts, "tags": [[{"a": 1}]] * 5})
    pq.write_table(rows, tmp_path / "in.parquet")
    command = (
        "embed",
        tmp_path / "model",
        "--input",
        tmp_path / "in.parquet",
        "--format",
        "parquet",
    )
    command += ("--text-column", "body", "--pooling", "weighted", "--output", tmp_path / "out")
    status, _, err = run_cli(*command, "--output-column", "Tags")
    assert (status, "--output-column" in err) == (2, True)
    status, _, err = run_cli(*command)
    assert (status, "Embedded 5 rows" in err, "vector is null: 3" in err) == (0, True, True)
    assert "--encoding" not in err
    table = pq.read_table(tmp_path / "out")
    assert table.drop_columns("vector").to_pylist() == rows.to_pylist()
    phrase, two_words, *others = table["vector"].to_pylist()
    assert phrase == pytest.approx(model.vector("chief_executive_officer"))
    assert two_words == pytest.approx(model.embed("the officer", "weighted"))
    assert others == [None] * 3


def test_embed_warns_of_text_in_another_encoding(spark, tmp_path, run_cli):
    random_model(["café", "thé"]).save(tmp_path / "model")
    (tmp_path / "in.txt").write_bytes("café thé".encode("cp1252"))
    command = ("embed", tmp_path / "model", "--input", tmp_path / "in.txt")
    assert "--encoding" in run_cli(*command, "--output", tmp_path / "out")[2]


def test_embed_takes_arrays_of_item_numbers(spark):
    model = random_model(["1", "2", "3"], tokenizer="tokens")
    frame = spark.sql("select * from values (array(1, 3, null, 9)), (array()), (null) t(basket)")
    rows = embed(frame, frame["basket"], model).collect()
    assert [row.vector for row in rows] == [pytest.approx(model.embed(["1", "3"])), None, None]


def test_a_table_is_replaced_only_by_a_job_that_succeeds(spark, tmp_path):
    write_table(spark.range(3), str(output := tmp_path / "my table"))
    before = contents(output)
    failing = spark.range(0, 9, 1, 3).where(functions.expr("assert_true(id < 8) is null"))
    with pytest.raises(Exception, match="is not true"):
        write_table(failing, str(output))
    assert contents(output) == before

    killed_job = output / "_temporary/0/task_202601010000_0001_m_000000"
    killed_job.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"id": [99]}), killed_job / "part-00000-killed.parquet")
    write_table(spark.range(5, 7), str(output))
    assert pq.read_table(output)["id"].to_pylist() == [5, 6]
    assert (output / "_SUCCESS").exists()


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("table", [], "--overwrite"),
        ("notes", ["--overwrite"], "never deleted"),
        ("input.txt", ["--overwrite"], "holds the input"),
        ("model/near", [], "inside the model"),
        ("model/data", ["--overwrite"], "inside the model"),
        (".", ["--overwrite"], "holds the input"),
    ],
)
def test_an_output_that_would_destroy_something_is_refused(
    tmp_path, run_cli, output, flags, message
):
    random_model().save(tmp_path / "model")
    for name in ("table/part-0.parquet", "notes/b.txt", "input.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    command = ("embed", tmp_path / "model", "--input", tmp_path / "input.txt", *flags)
    status, _, err = run_cli(*command, "--output", tmp_path / output)
    assert (status, message in err, contents(tmp_path)) == (2, True, before), err
