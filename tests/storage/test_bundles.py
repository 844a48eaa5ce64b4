import resource
import signal

import numpy as np
import pytest

from w2v_spark.storage.bundles import Bundle, read_bundles
from w2v_spark.storage.work import WorkFolder


def test_values_come_back_by_key_then_by_writer_and_can_be_changed(tmp_path):
    bundles = [
        Bundle.write(str(tmp_path / "one"), [(2, np.arange(3)), (1, "a"), (2, np.zeros(0))]),
        Bundle.write(str(tmp_path / "two"), [(3, "b"), (2, np.ones(5, np.int8))]),
    ]
    arrays = [value for _, value in read_bundles(bundles, range(2, 3))]
    assert [array.tolist() for array in arrays] == [[0, 1, 2], [], [1] * 5]
    assert all(array.flags.writeable and array.flags.aligned for array in arrays)


def test_a_full_disk_is_named(tmp_path):
    place = WorkFolder(str(tmp_path)).new("rows")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(
            OSError, match=f"Cannot write to {tmp_path}: File too large.*--work-dir"
        ):
            Bundle.write(f"{place}/all", [(0, np.zeros(1000))])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
