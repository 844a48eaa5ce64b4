"""What a run does about its earlier attempts: go on, do nothing, start afresh or refuse."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.round.state import State
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.errors import DeadEndError, GateError, UserError
from w2v_spark.model import Model
from w2v_spark.model.formats.store import (
    check_output,
    finish_publishing,
    load,
    publish,
    read_manifest,
)
from w2v_spark.run.checkpoints import Checkpoints
from w2v_spark.storage import redact

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# These may change between attempts: they don't shape the vectors, or their data is compared.
_FREE = {
    *("input", "table", "output", "master", "overwrite", "resume", "checkpoint_seconds"),
    *("init_from", "previous", "evaluate"),
    *("min_scores", "min_vocab", "min_overlap", "min_hit_rate"),
}


def check_destination(settings: "Settings") -> None:
    """Whether a finished model is this run's own can only be told from the data, later."""
    if settings.output is not None:
        check_output(settings.output, settings.overwrite or settings.resume, settings.input)


class Recovery:
    """A run's identity, checkpoints and publication. Without an output it stores nothing."""

    def __init__(self, settings: "Settings", base: Model | None) -> None:
        check_destination(settings)
        self._settings, self._output = settings, settings.output or ""
        self._run: dict[str, Any] = {
            "settings": {k: v for k, v in settings.recorded().items() if k not in _FREE},
            "base": base and hashlib.sha256(base.vectors.ravel().data).hexdigest(),
        }
        self._store = (
            Checkpoints(self._output, settings.checkpoint_seconds) if self._output else None
        )
        self._checkpoint = self._store.latest() if self._store and settings.resume else None
        self._published = read_manifest(self._output) if settings.resume else None
        self._base_is_published = bool(base and base.manifest == self._published)
        self._refuse_others()

    @property
    def run(self) -> dict[str, Any]:
        """What the manifest needs in order to recognize this run."""
        return {name: value for name, value in self._run.items() if name != "settings"}

    def stored_plan(self, vocabulary: Vocabulary) -> Plan | None:
        """Take note of the words. A resumed run keeps its plan, whatever the cluster is now."""
        digest = hashlib.sha256(vocabulary.counts.tobytes())
        digest.update("\0".join(vocabulary.words.to_pylist()).encode())
        self._run["words"] = digest.hexdigest()
        self._refuse_others()
        return self._checkpoint.plan if self._checkpoint else None

    def finished_model(self, fingerprint: str) -> Model | None:
        """Take note of the sentences, and return the model if this very run has published it."""
        self._run["sentences"] = fingerprint
        self._refuse_others()
        if self._published is None or self._difference_from_published():
            return None
        log.info("This run has already published %s: nothing to do", redact(self._output))
        finish_publishing(self._output)
        self._forget()
        return load(self._output)

    def stored_state(self) -> State | None:
        state = self._checkpoint.state() if self._checkpoint else None
        if state:
            log.info("Resuming after round %d", state.history[-1]["round"])
        else:
            self._forget()
        return state

    def checkpoint(self, state: State) -> None:
        if self._store:
            self._store.save_if_due(state, self._run)

    def publish(self, model: Model) -> None:
        if self._output:
            publish(model, self._output, self._settings.overwrite)
            self._forget()
            log.info("Published %s words in %s", f"{len(model):,}", redact(self._output))

    @contextmanager
    def forgetting_dead_ends(self) -> Iterator[None]:
        """A run that diverged or missed a gate would do so again, and block the corrected one."""
        try:
            yield
        except (DeadEndError, GateError):
            self._forget()
            raise

    def _forget(self) -> None:
        if self._store:
            self._store.remove()

    def _refuse_others(self) -> None:
        """Called as each part of the identity becomes known, so that a refusal comes early."""
        differs = self._published is not None and self._difference_from_published()
        if differs and not self._settings.overwrite:
            raise UserError(
                f"The model at {redact(self._output)} is from another run: {differs}. "
                "Add --overwrite to replace it, or choose another --output."
            )
        is_finished = self._published is not None and not differs
        if (
            self._checkpoint
            and not is_finished
            and (differs := self._difference(self._checkpoint.run))
        ):
            raise UserError(
                f"The checkpoint of {redact(self._output)} is from another run: {differs}. "
                "Put that back, or leave out --resume to start afresh."
            )

    def _difference_from_published(self) -> str | None:
        manifest = self._published or {}
        earlier = manifest.get("run", {}) | {"settings": manifest.get("settings", {})}
        if self._base_is_published and earlier.get("base"):
            # An update in place that has finished finds its own result as its base.
            earlier["base"] = self._run["base"]
        return self._difference(earlier)

    def _difference(self, earlier: dict[str, Any]) -> str | None:
        for name, now in self._run["settings"].items():
            # A setting that an earlier release lacked cannot differ.
            if (then := earlier["settings"].get(name, now)) != now:
                return f"--{name.replace('_', '-')} was {then}, and is now {now}"
        for part, value in self.run.items():
            if earlier.get(part) != value:
                return "the model of --init-from differs" if part == "base" else "the data differs"
        return None
