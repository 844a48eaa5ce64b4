import json
import os
import subprocess
import sys

import pytest

from tests.model.samples import officer_model, random_model, shop_model


def test_similar_imports_no_heavy_library_and_survives_an_ascii_terminal(tmp_path):
    officer_model().save(tmp_path / "model")
    script = "import sys; from w2v_spark.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "similar", tmp_path / "model", "Chief"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    printed = set(subprocess.check_output(command, text=True, env=ascii_only).split())
    assert {"executive", r"h\xe0_n\u1ed9i"} <= printed
    assert not printed & {"pyspark", "numba", "pandas", "pydantic", "plotly"}


def test_similar_lists_each_word_with_the_items_columns(tmp_path, run_cli):
    (model := shop_model()).save(tmp_path / "model")
    _, out, _ = run_cli("similar", tmp_path / "model", "tea pot", "D4", "--minus", "C3", "--json")
    first, second = json.loads(out)
    assert (first["query"], second["query"]) == ("B2", "D4")
    score = pytest.approx(dict(model.most_similar("B2", "C3"))["A1"], abs=1e-6)
    assert {"word": "A1", "count": 40, "name": "Mug", "shelf": 1, "score": score} in first[
        "matches"
    ]
    _, out, _ = run_cli("similar", tmp_path / "model", "B2")
    assert out.startswith("B2 (Tea Pot)\n")
    assert "A1  Mug  1" in out


def test_a_token_cannot_steer_the_terminal(tmp_path, run_cli):
    random_model(["a", "\x1b[2J\n"]).save(tmp_path / "model")
    assert run_cli("similar", tmp_path / "model", "a")[1].endswith("\\x1b[2J\\n\n")


def test_analogy_and_evaluate(tmp_path, run_cli):
    (model := random_model()).save(path := tmp_path / "model")
    answer = model.with_matrix("sum").analogy("w1", "w2", "w3")[0].word
    _, out, _ = run_cli("analogy", path, "w1", "w2", "w3", "-k", 1, "--matrix", "sum")
    assert out.split()[-1] == answer
    (file := tmp_path / "questions").write_text(f": toy\nw1 w2 w3 {answer}\nw1 w2 w3 unknown")
    _, out, _ = run_cli("evaluate", path, file, "--matrix", "sum", "--sections")
    assert out.splitlines()[-1].split() == ["toy", "accuracy", "100.0%", "1", "of", "2", "50.0%"]
    assert json.loads(run_cli("evaluate", path, file, "--json")[1]) == [model.evaluate(file)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["similar", "chieff"], "Did you mean 'chief'"),
        (["similar"], "at least one word"),
        (["evaluate"], "Name the files"),
        (["evaluate", "absent.txt"], "no evaluation file"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(tmp_path, run_cli, arguments, message):
    officer_model().save(tmp_path / "model")
    status, out, err = run_cli(arguments[0], tmp_path / "model", *arguments[1:])
    assert (status, out, err.count("\n"), message in err) == (2, "", 1, True)
