"""`w2v-spark`, with a fault halfway through writing the file whose path matches PATTERN.

python faulty_driver.py kill|fail PATTERN ARGUMENT...
"""

import errno
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

from w2v_spark import storage
from w2v_spark.cli import main

fault, pattern, *arguments = sys.argv[1:]
sound_writer = storage.writer


@contextmanager
def faulty_writer(uri):
    with sound_writer(uri) as file:
        yield file
    if Path(uri).match(pattern):
        os.truncate(uri, Path(uri).stat().st_size // 2)
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


storage.writer = faulty_writer
main(arguments)
