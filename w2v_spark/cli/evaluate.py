"""The `evaluate` command."""

from typing import Annotated, Any

from cyclopts import Parameter

from w2v_spark.cli.results import (
    AsJson,
    print_columns,
    print_json,
)
from w2v_spark.errors import UserError
from w2v_spark.model import load
from w2v_spark.model.model import Matrix
from w2v_spark.storage import redact


def evaluate_command(
    model: str,
    /,
    *files: str,
    restrict: int = 30_000,
    sections: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    matrix: Matrix = "input",
    json: AsJson = False,
) -> None:
    """Score a model on analogies and word pairs.

    Args:
        model: The model's folder.
        files: Files of analogies, or of word pairs with scores. None: the scores from training.
        restrict: Analogies use only this many of the most frequent words; 0 for all.
        sections: Show each section of an analogy file too.
        matrix: The vectors to score.
    """
    loaded = load(model).with_matrix(matrix)
    results = [loaded.evaluate(file, restrict) for file in files]
    if not files and matrix == "input":
        results = loaded.manifest.get("evaluation") or []
    if not results:
        raise UserError(
            f"Name the files to score on: w2v-spark evaluate {redact(model)} FILE... "
            "A line holds two words and a score, or the four words of an analogy."
        )
    if json:
        print_json(results)
        return
    rows = [["file", "measure", "score", "answered", "coverage"]]
    for result in results:
        rows.append([result["file"], *_score_cells(result["kind"], result)])
        for section in result.get("sections", []) if sections else []:
            rows.append([f"  {section['section']}", *_score_cells("analogy", section)])
    print_columns(rows)


def _score_cells(kind: str, result: dict[str, Any]) -> list[str]:
    measure, style = ("accuracy", ".1%") if kind == "analogy" else ("Spearman", ".3f")
    score = format(result["score"], style) if result["answered"] else "-"
    answered = f"{result['answered']:,} of {result['total']:,}"
    return [measure, score, answered, f"{result['coverage']:.1%}"]
