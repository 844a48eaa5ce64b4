"""What a run does about its earlier attempts: go on, do nothing, start afresh or refuse."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.parameters import Layout
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.round.state import State
from w2v_spark.errors import DeadEndError, GateError, UserError
from w2v_spark.model import Model
from w2v_spark.model.formats.store import check_output, finish_publishing, load, read_manifest
from w2v_spark.run.blocks import StoredBlocks
from w2v_spark.run.checkpoints import Checkpoints
from w2v_spark.run.identity import Identity
from w2v_spark.storage import redact
from w2v_spark.storage.work import WorkFolder, discard_left

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)


def check_destination(settings: "Settings") -> None:
    """Whether a finished model is this run's own can only be told from the data, later."""
    if settings.output is not None:
        check_output(settings.output, settings.overwrite or settings.resume, settings.input)


class Recovery:
    """A run's checkpoints and any model that it has published. A dry run only looks at them."""

    def __init__(self, settings: "Settings", earlier: Sequence[Model], dry_run: bool) -> None:
        """`earlier` has the models of `--init-from` and `--previous`."""
        check_destination(settings)
        self._output, self._overwrite = settings.output or "", settings.overwrite
        store = Checkpoints(self._output, settings.checkpoint_seconds) if self._output else None
        self._store = None if dry_run else store
        latest = None
        # Without --resume the checkpoint is only kept safe, until training begins afresh.
        with suppress(*() if settings.resume else (UserError,)):
            latest = store.latest(warns=settings.resume) if store else None
        self._checkpoint = latest if settings.resume else None
        self._blocks_folder = latest.blocks_folder if latest else None
        self._resumed_folder: str | None = None
        self._published = read_manifest(self._output) if settings.resume else None
        self._is_in_place = any(model.manifest == self._published for model in earlier)

    @property
    def stored_plan(self) -> Plan | None:
        """A resumed run keeps its plan, whatever the cluster is now."""
        return self._checkpoint.state.plan if self._checkpoint else None

    def refuse_others(self, identity: Identity) -> None:
        """Refuse to mix with another run. The more of the identity is known, the more it finds."""
        differs = self._difference_from_published(identity)
        if differs and not self._overwrite:
            raise UserError(
                f"The model at {redact(self._output)} is from another run: {differs}. "
                "Add --overwrite to replace it, or choose another --output."
            )
        if self._checkpoint is None or (self._published is not None and not differs):
            return
        # Epochs that were chosen then still count against any that are given now.
        run, chosen = self._checkpoint.run, {"epochs": self._checkpoint.state.plan.epochs}
        run = run | {"settings": chosen | run["settings"]}
        if differs := identity.difference_from(run, is_finished=False):
            raise UserError(
                f"The checkpoint of {redact(self._output)} is from another run: {differs}. "
                "Put that back, or leave out --resume to start afresh."
            )

    def finished_model(self, identity: Identity) -> Model | None:
        """The model, if this very run has published it. The identity must be whole."""
        self.refuse_others(identity)
        if self._published is None or self._difference_from_published(identity):
            return None
        log.info("This run has already published %s: nothing to do", redact(self._output))
        finish_publishing(self._output)
        self.forget()
        return load(self._output)

    def stored_state(
        self, layout: Layout, work: WorkFolder | None
    ) -> tuple[State, Floats | StoredBlocks] | None:
        checkpoint = self._checkpoint
        parameters = checkpoint.parameters(layout, work) if checkpoint else None
        if checkpoint is None or parameters is None:
            self.forget()
            return None
        if isinstance(parameters, StoredBlocks):
            self._resumed_folder = parameters.folder
        log.info("Resuming after round %d", checkpoint.state.history[-1]["round"])
        return checkpoint.state, parameters

    def checkpoint(
        self, identity: Identity, state: State, parameters: Floats | StoredBlocks
    ) -> None:
        if self._store and self._store.save_if_due(state, parameters, identity.to_json()):
            blocks = parameters if isinstance(parameters, StoredBlocks) else None
            self._vouch_for(blocks.folder if blocks else None)

    def needed_folders(self) -> list[str]:
        """The blocks that the checkpoint vouches for, which must outlive this attempt."""
        return [self._blocks_folder] if self._blocks_folder else []

    def forget(self) -> None:
        if self._store:
            self._store.remove()
            self._vouch_for(None)

    @contextmanager
    def forgetting_dead_ends(self) -> Iterator[None]:
        """A run that diverged or missed a gate would do so again, and block the corrected one."""
        try:
            yield
        except (DeadEndError, GateError):
            self.forget()
            raise

    def _vouch_for(self, folder: str | None) -> None:
        # The blocks that it resumed from may lie in a work folder that this run does not sweep.
        if self._resumed_folder:
            discard_left(self._resumed_folder)
        self._blocks_folder, self._resumed_folder = folder, None

    def _difference_from_published(self, identity: Identity) -> str | None:
        if self._published is None:
            return None
        earlier = self._published.get("run", {}) | {"settings": self._published.get("settings", {})}
        if self._is_in_place:
            # A run in place that has finished finds its own result as the model before it.
            parts = [part for part in ("base", "aligned_to") if earlier.get(part)]
            earlier |= {part: identity.digests[part] for part in parts}
        return identity.difference_from(earlier, is_finished=True)
