"""Log lines on standard error."""

import logging
import sys


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        warning = "warning: " if record.levelno >= logging.WARNING else ""
        time = logging.Formatter().formatTime(record, "%H:%M:%S")
        print(f"{time} {warning}{record.getMessage()}", file=sys.stderr, flush=True)


def show_logs() -> None:
    logger = logging.getLogger("w2v_spark")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StandardError()]
