import pytest

from w2v_spark.spark.class_cache import class_cache_option


@pytest.fixture
def java(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    for name in ("bin/java", "lib/server/classes.jsa"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    return tmp_path / "bin/java"


def test_the_second_run_alone_writes_the_archive_and_later_ones_use_it(java, tmp_path):
    first, second, third = (class_cache_option(java) for _ in range(3))
    (runs,) = (tmp_path / "a cache/w2v-spark").iterdir()
    archive = runs.with_suffix(".jsa")
    assert (first, second, third) == ("", f'"-XX:ArchiveClassesAtExit={archive}"', "")
    archive.touch()
    assert class_cache_option(java) == f'"-XX:SharedArchiveFile={archive}"'


@pytest.mark.parametrize("lacking", ["an archive of its own", "a writable cache"])
def test_a_java_that_lacks_something_starts_without(java, tmp_path, lacking):
    if lacking == "a writable cache":
        (tmp_path / "a cache").touch()
    else:
        (tmp_path / "lib/server/classes.jsa").unlink()
    assert [class_cache_option(java) for _ in range(3)] == [""] * 3
