"""What a run does about its earlier attempts: go on, do nothing, start afresh or refuse."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.parameters import Layout
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.round.state import State
from w2v_spark.core.text.buffers import to_bytes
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
from w2v_spark.run.blocks import StoredBlocks
from w2v_spark.run.checkpoints import Checkpoints
from w2v_spark.storage import redact
from w2v_spark.storage.work import WorkFolder

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# These may change between attempts: they don't shape the vectors, or their data is compared.
_FREE = {
    *("input", "table", "output", "master", "overwrite", "resume", "checkpoint_seconds"),
    *("init_from", "previous", "evaluate", "parameters", "work_dir", "max_score_drop"),
    *("min_scores", "min_vocab", "min_overlap", "min_hit_rate"),
}


def check_destination(settings: "Settings") -> None:
    """Whether a finished model is this run's own can only be told from the data, later."""
    if settings.output is not None:
        check_output(settings.output, settings.overwrite or settings.resume, settings.input)


class Recovery:
    """A run's identity, checkpoints and publication. Without an output it stores nothing."""

    def __init__(self, settings: "Settings", base: Model | None, dry_run: bool = False) -> None:
        check_destination(settings)
        self._settings, self._output = settings, settings.output or ""
        # Epochs that the data chooses follow from the rest, and the stored plan has them.
        chosen = settings.is_baskets and "epochs" not in settings.model_fields_set
        free = _FREE | {"epochs"} if chosen else _FREE
        self._dry_run = dry_run
        self._run: dict[str, Any] = {
            "settings": {k: v for k, v in settings.recorded().items() if k not in free},
            "base": base and hashlib.sha256(base.vectors.ravel().data).hexdigest(),
        }
        self._store = (
            Checkpoints(self._output, settings.checkpoint_seconds) if self._output else None
        )
        self._checkpoint = self._store.latest() if self._store and settings.resume else None
        self._blocks_folder = self._checkpoint.blocks_folder if self._checkpoint else None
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
        content, offsets = to_bytes(vocabulary.words)
        digest.update(np.insert(content, offsets[1:-1], 0).data)
        self._run["words"] = digest.hexdigest()
        self._refuse_others()
        return self._checkpoint.state.plan if self._checkpoint else None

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

    def stored_state(
        self, layout: Layout, work: WorkFolder | None
    ) -> tuple[State, Floats | StoredBlocks] | None:
        checkpoint = self._checkpoint
        parameters = checkpoint.parameters(layout, work) if checkpoint else None
        if checkpoint is None or parameters is None:
            self._forget()
            return None
        log.info("Resuming after round %d", checkpoint.state.history[-1]["round"])
        return checkpoint.state, parameters

    def checkpoint(self, state: State, parameters: Floats | StoredBlocks) -> None:
        if self._store and self._store.save_if_due(state, parameters, self._run):
            self._blocks_folder = getattr(parameters, "folder", None)

    def needed_folders(self) -> list[str]:
        """The blocks that the checkpoint vouches for, which must outlive this attempt."""
        return [self._blocks_folder] if self._blocks_folder else []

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
        if self._store and not self._dry_run:
            self._store.remove()
            self._blocks_folder = None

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
