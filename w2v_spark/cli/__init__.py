"""The `w2v-spark` command: it parses, calls and prints."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from w2v_spark import __version__
from w2v_spark.cli.console import show_logs
from w2v_spark.errors import GateError, UserError

# A command's module is imported when it runs, so that a query never waits for Spark.
COMMANDS = {
    "train": ("train", "Train vectors on text or baskets."),
    "demo": ("demo", "Train on the text of the installed libraries, and show neighbours."),
    "similar": ("queries", "List the nearest words or items."),
    "analogy": ("queries", "A is to B as C is to what?"),
    "evaluate": ("evaluate", "Score a model on analogies and word pairs."),
    "recommend": ("recommend", "Complete a basket, or every basket of a table."),
    "neighbors": ("bulk", "Write the nearest words of every word, on Spark."),
    "embed": ("bulk", "Write a vector for each row of text or basket, on Spark."),
    "export": ("convert", "Write a model in another tool's format."),
    "import": ("convert", "Make a model from another tool's vectors."),
    "report": ("report", "Write an HTML report of a model."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exit status: 0 done, 2 the user's mistake, 3 a failed gate, 1 the rest."""
    app = App(name="w2v-spark", help="word2vec and product2vec on Spark.", version=__version__)
    for place, (name, (module, summary)) in enumerate(COMMANDS.items()):
        function = f"w2v_spark.cli.{module}:{name}_command"
        app.command(function, name=name, help=summary, sort_key=place)
    show_logs()
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except (UserError, CycloptsError, GateError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(3 if isinstance(error, GateError) else 2)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
