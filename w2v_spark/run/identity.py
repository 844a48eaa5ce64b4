"""What makes two attempts the same run: all that shapes the model."""

import dataclasses
import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from w2v_spark.core.text.buffers import to_bytes
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.model import Model
from w2v_spark.model.matrices import read_rows, step_of

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

# These may change between attempts: they don't shape the model, or their data is compared.
_FREE = {
    *("input", "table", "output", "overwrite", "resume", "checkpoint_seconds"),
    *("master", "parameters", "work_dir", "init_from", "previous", "evaluate"),
    *("min_scores", "min_vocab", "min_overlap", "min_hit_rate", "max_score_drop"),
}
_DIFFERENCES = {
    "base": "the model of --init-from differs",
    "words": "the data differs",
    "sentences": "the data differs",
    "aligned_to": "the model that it is aligned to differs",
    "descriptions": "the items' names or categories differ",
}
# These shape the model only after its rounds, so a checkpoint may differ in them.
_AFTER_ROUNDS = ("aligned_to", "descriptions")


@dataclass(frozen=True)
class Identity:
    """The settings, and a digest of each part of the data that is known so far."""

    settings: dict[str, Any]
    digests: dict[str, str | None]

    @classmethod
    def of(cls, settings: "Settings", base: Model | None, previous: Model | None) -> "Identity":
        # Epochs that the data chooses follow from the rest, and a stored plan has them.
        are_chosen = settings.is_baskets and "epochs" not in settings.model_fields_set
        free = _FREE | {"epochs"} if are_chosen else _FREE
        recorded = {name: value for name, value in settings.recorded().items() if name not in free}
        aligned_to = previous if settings.align else None
        return cls(recorded, {"base": _digest(base), "aligned_to": _digest(aligned_to)})

    def with_words(self, vocabulary: Vocabulary) -> "Identity":
        content, offsets = to_bytes(vocabulary.words)
        digest = hashlib.sha256(vocabulary.counts.tobytes())
        digest.update(np.insert(content, offsets[1:-1], 0).data)
        return self.with_digests(words=digest.hexdigest())

    def with_digests(self, **digests: str | None) -> "Identity":
        return dataclasses.replace(self, digests=self.digests | digests)

    def to_json(self) -> dict[str, Any]:
        return {"settings": self.settings, **self.digests}

    def difference_from(self, earlier: dict[str, Any], is_finished: bool) -> str | None:
        """How an earlier attempt differs, in words. What its release did not record cannot."""
        for name, now in self.settings.items():
            if (then := earlier["settings"].get(name, now)) != now:
                return f"--{name.replace('_', '-')} was {then}, and is now {now}"
        for part, digest in self.digests.items():
            if part in _AFTER_ROUNDS and not (is_finished and part in earlier):
                continue
            if earlier.get(part) != digest:
                return _DIFFERENCES[part]
        return None


def _digest(model: Model | None) -> str | None:
    if model is None:
        return None
    digest, rows = hashlib.sha256(), model.input_rows
    for start in range(0, len(model), step_of(rows)):
        digest.update(read_rows(rows, start, start + step_of(rows)).tobytes())
    return digest.hexdigest()
