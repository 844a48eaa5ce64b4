"""A progress bar on a terminal, and plain log lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from w2v_spark.core.round.state import State
from w2v_spark.run.progress import Progress, log_round


@contextmanager
def watching() -> Iterator[Callable[[State], None]]:
    if not sys.stderr.isatty():
        yield log_round
        return
    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(bar_width=None),
        progress.TextColumn("{task.fields[figures]}"),
        console=Console(stderr=True, soft_wrap=True),
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        line = bar.add_task("preparing", total=None, figures="")

        def show(state: State) -> None:
            if not state.history:
                bar.update(line, description="starting", total=1)
                return
            now = Progress.of(state)
            bar.update(
                line, description=now.stage, total=1, completed=now.share_done, figures=now.figures
            )

        try:
            yield show
        finally:
            bar.update(line, visible=bar.tasks[0].finished)
