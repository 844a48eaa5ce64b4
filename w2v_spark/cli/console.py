"""The terminal: log lines on standard error, and Ctrl-C."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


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


@contextmanager
def ending_quietly_on_interrupt() -> Iterator[None]:
    """After Ctrl-C nothing is logged, and the block ends in `KeyboardInterrupt` whatever it raises.

    Py4J logs a traceback for a call that is cut short, and the clean-up may find Java gone.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        yield
        return
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        logging.disable()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except Exception:
        if interrupted:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, before)
        if interrupted:
            logging.disable(logging.NOTSET)
