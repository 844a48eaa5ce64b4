"""`similar` and `analogy`. Neither needs Spark or Java."""

from typing import Annotated

from cyclopts import Parameter

from w2v_spark.cli.results import (
    AsJson,
    Repeated,
    described,
    print_json,
    print_matches,
    printable,
)
from w2v_spark.errors import UserError
from w2v_spark.model import load
from w2v_spark.model.model import AnalogyMethod, Matrix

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
