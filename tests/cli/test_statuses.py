import logging
import signal

import pytest


def interrupted_with_a_failing_clean_up(*_):
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        logging.getLogger("w2v_spark").warning("Java is gone")
        raise ConnectionRefusedError


def out_of_memory(*_):
    raise MemoryError("Unable to allocate 9 TiB")


@pytest.mark.parametrize(
    ("load", "status", "said"),
    [
        (interrupted_with_a_failing_clean_up, 130, "error: Interrupted.\n"),
        (out_of_memory, 1, "error: Out of memory. Unable to allocate 9 TiB\n"),
    ],
)
def test_a_command_that_is_cut_short_says_one_line(run_cli, monkeypatch, load, status, said):
    monkeypatch.setattr("w2v_spark.storage.kind", load)
    # A shell starts a background job with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run_cli("similar", "model", "word") == (status, "", said)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert logging.getLogger("w2v_spark").isEnabledFor(logging.WARNING)
