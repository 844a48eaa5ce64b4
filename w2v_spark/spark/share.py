"""A value that every task can read: a broadcast, or the nearest thing that Spark Connect has."""

import pickle
import tempfile
import uuid
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from w2v_spark.spark.cluster import is_connect, property_of

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# A job's functions go to a Connect server in one message, of at most 128 MiB.
MOST_INLINE_BYTES = 32 << 20


class Shared(Protocol[T_co]):
    """Put this in a task's closure. Tasks read `value`, and must not change it."""

    @property
    def value(self) -> T_co: ...

    def release(self) -> None: ...


def share(spark: SparkSession, value: T, may_inline: bool = True) -> Shared[T]:
    """A job may have only a few values that `may_inline`, since they go in one message."""
    if not is_connect(spark):
        # Java's collector gives a piece of exactly 4 MiB up to twice that, unknown to Spark, which
        # then fills the heap before it spills.
        spark.sparkContext._conf.setIfMissing("spark.broadcast.blockSize", "4095k")
        is_encrypted = (property_of(spark, "spark.io.encryption.enabled") or "").lower() == "true"
        return _Broadcast(spark.sparkContext.broadcast(_AsBytes(value) if is_encrypted else value))
    with tempfile.TemporaryDirectory(prefix="w2v-spark-") as folder:
        path = Path(folder, f"w2v-spark-{uuid.uuid4().hex}.pickle")
        with path.open("wb") as file:
            cloudpickle.dump(value, file)
        if may_inline and path.stat().st_size <= MOST_INLINE_BYTES:
            return _Inline(path.read_bytes())
        spark.addArtifacts(str(path), file=True)
    return _Artifact(path.name)


@dataclass(frozen=True)
class _AsBytes:
    """Unpickles as the value. PySpark's encrypting stream fails on the buffer of a large array."""

    value: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(self.value, pickle.HIGHEST_PROTOCOL),)


@dataclass(frozen=True)
class _Broadcast(Generic[T]):
    broadcast: Any

    @property
    def value(self) -> T:
        value: T = self.broadcast.value
        return value

    def release(self) -> None:
        self.broadcast.destroy()


@dataclass(frozen=True)
class _Inline(Generic[T]):
    pickled: bytes

    @cached_property
    def value(self) -> T:
        value: T = pickle.loads(self.pickled)
        return value

    def release(self) -> None:
        """It goes with the job."""


@dataclass(frozen=True)
class _Artifact(Generic[T]):
    name: str

    @cached_property
    def value(self) -> T:
        value: T = _load_artifact(self.name)
        return value

    def release(self) -> None:
        """The server frees an artifact only with its session."""


@lru_cache(maxsize=2)
def _load_artifact(name: str) -> Any:
    from pyspark import SparkFiles  # Executors have it, and a client may not.

    with Path(SparkFiles.get(name)).open("rb") as file:
        return pickle.load(file)
