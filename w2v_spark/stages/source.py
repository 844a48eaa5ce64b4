"""What a run trains on: text, or baskets."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from pyspark.sql import DataFrame

from w2v_spark.core.digests import Digests
from w2v_spark.model import Model
from w2v_spark.run.learned import Learned
from w2v_spark.spark.memory import Memory
from w2v_spark.stages.baskets.prepare import prepare_baskets
from w2v_spark.stages.read.columns import text_column

if TYPE_CHECKING:
    from w2v_spark.settings import Settings


class Source(Protocol):
    @property
    def frame(self) -> DataFrame:
        """One column, of strings or of token arrays."""

    @property
    def settings(self) -> "Settings":
        """The run's settings, with any that this source chooses from its data."""

    def new_digests(self, sentences: Digests) -> Digests:
        """The digests of what this run adds to its model. Raises if it would learn data twice."""

    def check_room(self, words: int, memory: Memory) -> None:
        """Refuse a vocabulary for which `finish` would run out of memory."""

    def finish(self, model: Model, previous: Model | None) -> Model:
        """The model with what only this source knows of it."""

    def fingerprint(self) -> str:
        """A digest of what `finish` adds that the sentences do not show."""

    def release(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Text:
    frame: DataFrame
    settings: "Settings"
    _learned: Learned

    def new_digests(self, sentences: Digests) -> Digests:
        self._learned.check_counted(sentences, "sentences")
        return sentences

    def check_room(self, words: int, memory: Memory) -> None:
        """Text has nothing to do after its rounds."""

    def finish(self, model: Model, previous: Model | None) -> Model:
        return model

    def fingerprint(self) -> str:
        return ""

    def release(self) -> None:
        """Nothing is cached."""


def open_source(frame: DataFrame, settings: "Settings", base: Model | None) -> Source:
    """`frame` has only the rows that meet `--where`."""
    if settings.is_baskets:
        return prepare_baskets(frame, settings, base)
    texts = frame.select(text_column(frame, settings.text_column))
    return Text(texts, settings, Learned.to_avoid(base, settings))
