"""The files that the input names, and their format."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.spark.hadoop import hadoop_storage, spark_path, surely_local

_COMPRESSED = re.compile(r"\.(gz|bz2|deflate|snappy|lz4|zst)$")
_FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".tsv", ".tab"], "tsv"),
    ".csv": "csv",
}
_UNREADABLE = re.compile(r"\.(zip|xz|7z|rar|tar|tgz|xlsx?|ods|docx?|pdf|epub|orc|avro)")


@dataclass(frozen=True)
class Listing:
    """`patterns` give Spark the same `files`, by looking in every subfolder if `recursive`."""

    patterns: list[str]
    files: list[str]
    recursive: bool


def check_local(path: str, format: str | None) -> None:
    """Refuse a missing path, or a file in another format, if it is surely on this machine."""
    if not surely_local(path):
        return
    local = Path(storage.resolve(path))
    if local.is_file():
        format_of([path], format)
    # Hadoop's globs have braces, negation and escapes that Python's lack.
    elif not (local.exists() or re.search(r"[{^\\]", path) or glob.glob(str(local))):  # noqa: PTH207
        raise _missing(path)


def list_input(spark: SparkSession, paths: list[str], options: dict[str, str]) -> Listing:
    """A path that exists is taken literally, and any other as a glob."""

    def files_in(patterns: list[str], recursive: bool) -> list[str]:
        reader = spark.read.options(**options).option("recursiveFileLookup", recursive)
        return sorted(map(unquote, reader.text(patterns).inputFiles()))

    patterns, files = [], []
    with hadoop_storage(spark):
        for path in paths:
            try:
                patterns.append(
                    escape(spark_path(path)) if storage.kind(path) else spark_path(path)
                )
                found = files_in(patterns[-1:], recursive=True)
            except OSError as error:
                raise UserError(storage.redact(f"Cannot read {path}: {error}")) from None
            except AnalysisException as error:
                if "PATH_NOT_FOUND" not in str(error):
                    raise
                raise _missing(path) from None
            if not found:
                raise UserError(
                    f"There is no data in {storage.redact(path)}. Spark skips empty files, and "
                    "names that begin with _ or a dot. Check --input, or rename the files."
                )
            files += found
    # Folders such as day=2026-01-02 become columns, unless Spark is told to look in all of them.
    partitioned = len(paths) == 1 and all("=" in PurePosixPath(f).parent.name for f in files)
    if len(set(files)) < len(files):
        patterns = list(map(escape, sorted(set(files))))
    return Listing(patterns, sorted(set(files)), recursive=not partitioned)


def escape(path: str) -> str:
    """The glob that matches only this path."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def format_of(files: Iterable[str], given: str | None) -> str:
    """text, parquet, csv, tsv or jsonl."""
    examples = {}
    for file in files:
        name = PurePosixPath(storage.redact(file)).name
        suffix = PurePosixPath(_COMPRESSED.sub("", name.lower())).suffix
        if _UNREADABLE.fullmatch(suffix) and not given:
            raise UserError(
                f"Cannot read {name}. Unpack it or save it as text, CSV, JSON Lines or Parquet "
                "(gzip and bzip2 are fine), or leave it out with a glob such as 'data/*.txt'."
            )
        examples[_FORMATS.get(suffix, "text")] = name
    if given:
        return "tsv" if given == "csv" and list(examples) == ["tsv"] else given
    if len(examples) > 1:
        mixture = ", ".join(f"{kind} ({name})" for kind, name in sorted(examples.items()))
        raise UserError(
            f"The input mixes formats: {mixture}. Choose some files with a glob such as "
            "'data/*.csv', or give --format to read them all alike."
        )
    return next(iter(examples))


def _missing(path: str) -> UserError:
    return UserError(f"The input {storage.redact(path)} does not exist. Check --input.")
