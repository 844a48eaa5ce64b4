"""The `w2v-spark` command: it parses, calls and prints."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError

from w2v_spark import __version__
from w2v_spark.cli.console import ending_quietly_on_interrupt, show_logs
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
    """Run a command.

    The exit status is 0 when done, 2 for a mistake that a retry cannot mend, 3 for a missed gate,
    130 after Ctrl-C, and 1 for the rest.
    """
    app = App(
        name="w2v-spark",
        help="word2vec and product2vec on Spark.",
        version=__version__,
        suppress_keyboard_interrupt=False,
    )
    for place, (name, (module, summary)) in enumerate(COMMANDS.items()):
        function = f"w2v_spark.cli.{module}:{name}_command"
        app.command(function, name=name, help=summary, sort_key=place)
    show_logs()
    try:
        with ending_quietly_on_interrupt():
            app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except GateError as error:
        _fail(error, 3)
    except (UserError, CycloptsError) as error:
        _fail(error, 2)
    except OSError as error:
        _fail(error, 1)
    except MemoryError as error:
        _fail(f"Out of memory. {error}".strip(), 1)


def _fail(message: object, status: int) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
