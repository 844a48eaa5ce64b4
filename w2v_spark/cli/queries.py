"""`similar`, `analogy` and `evaluate`. None of them needs Spark or Java."""

from typing import Annotated, Any

from cyclopts import Parameter

from w2v_spark.cli.results import (
    AsJson,
    Repeated,
    described,
    print_columns,
    print_json,
    print_matches,
    printable,
)
from w2v_spark.errors import UserError
from w2v_spark.model import load
from w2v_spark.model.model import AnalogyMethod, Matrix
from w2v_spark.storage import redact

Count = Annotated[int, Parameter(name=["--k", "-k"], help="How many to list.")]


def similar_command(
    model: str,
    /,
    *words: str,
    plus: Repeated = (),
    minus: Repeated = (),
    k: Count = 10,
    matrix: Matrix = "input",
    json: AsJson = False,
) -> None:
    """List the nearest words or items, by cosine.

    Args:
        model: The model's folder.
        words: Each gets a list of its own. An item may be given by its name.
        plus: A word to add to each query. Repeatable.
        minus: A word to subtract from each query. Repeatable.
        matrix: The vectors to compare.
    """
    if not words:
        raise UserError("Name at least one word: w2v-spark similar MODEL WORD...")
    loaded = load(model).with_matrix(matrix)
    answers = [described(loaded, loaded.most_similar([word, *plus], minus, k)) for word in words]
    queries = [loaded.describe(word) for word in words]
    if json:
        pairs = zip(queries, answers, strict=True)
        print_json([{"query": query["word"], "matches": matches} for query, matches in pairs])
        return
    for query, matches in zip(queries, answers, strict=True):
        name = [f"({query['name']})"] if query.get("name") else []
        terms = [f"+ {word}" for word in plus] + [f"- {word}" for word in minus]
        print(printable(" ".join([query["word"], *name, *terms])))
        print_matches(matches)


def analogy_command(
    model: str,
    a: str,
    b: str,
    c: str,
    /,
    *,
    method: AnalogyMethod = "3cosadd",
    k: Count = 10,
    matrix: Matrix = "input",
    json: AsJson = False,
) -> None:
    """A is to B as C is to what?

    Args:
        model: The model's folder.
        a: For example, man.
        b: For example, king.
        c: For example, woman.
        method: Add the three cosines, or multiply them.
        matrix: The vectors to compare.
    """
    loaded = load(model).with_matrix(matrix)
    matches = described(loaded, loaded.analogy(a, b, c, k, method))
    if json:
        print_json({"query": [loaded.describe(w)["word"] for w in (a, b, c)], "matches": matches})
        return
    print(printable(f"{a} is to {b} as {c} is to"))
    print_matches(matches)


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
