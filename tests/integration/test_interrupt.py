import os
import signal
import sys
import time

from tests.integration.processes import running, wait_for
from tests.planted import topic_sentences

# A shell starts a background job, and so perhaps these tests, with the signal ignored.
PROGRAM = """
import signal
from w2v_spark.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


def test_ctrl_c_in_training_says_one_line_and_keeps_the_checkpoint(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(topic_sentences()))
    flags = ["--dim=17", "--epochs=200", "--rounds=200", "--partitions=2", "--checkpoint-seconds=0"]
    command = [sys.executable, "-c", PROGRAM, "train", "--input=corpus.txt", "--output=model"]
    log = tmp_path / "log"
    with running(*command, *flags, log=log, cwd=tmp_path) as driver:
        wait_for("Checkpoint after round 2", log, driver)
        time.sleep(0.05)
        # A terminal signals the whole group, Java included.
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(120) == 130, log.read_text()
    *progress, last = log.read_text().splitlines()
    assert last == "error: Interrupted."
    assert [line for line in progress if not line[:2].isdigit()] == []
    assert list(tmp_path.glob("model.checkpoint/*.json"))
