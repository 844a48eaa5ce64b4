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


def test_no_changed_byte_or_page_goes_unnoticed(tmp_path):
    value = {"ids": np.random.default_rng(0).integers(1, 2**31, 4000, np.int32), "rank": 7}
    path, bundle = tmp_path / "one", Bundle.write(str(tmp_path / "one"), [(0, value)])
    whole = path.read_bytes()
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, 16000, 7)]
    changed += [whole[:at] + bytes(4096) + whole[at + 4096 :] for at in (0, 5000)]
    changed += [whole[:4096] + whole[8192:12288] + whole[4096:8192] + whole[12288:], whole[:-64]]
    noticed = 0
    for content in changed:
        path.write_bytes(content)
        try:
            read = bundle.read(0)
        except OSError:
            noticed += 1
        else:  # Only padding was changed.
            assert (read["rank"], read["ids"].tolist()) == (7, value["ids"].tolist())
    assert noticed > 0.98 * len(changed)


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
