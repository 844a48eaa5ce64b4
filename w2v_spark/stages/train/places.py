"""The folders of a run: where its processes pass bytes, and where executors keep parameters."""

import hashlib
import logging
import uuid
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.errors import UserError
from w2v_spark.spark.folders import local_folder, why_unshared
from w2v_spark.storage import outputs
from w2v_spark.storage.work import WorkFolder

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

_REMEDY = (
    "Give --work-dir, a folder or a bucket that the driver and every executor can read and "
    "write, or --parameters driver."
)


class Places:
    """`passing` is a folder that all processes share, if one is known. `work` outlives a crash.

    At the end the work folder is emptied, but for the subfolders that `spared` then names.
    """

    def __init__(
        self,
        spark: SparkSession,
        settings: "Settings",
        spared: Callable[[], Collection[str]],
        cleanup: ExitStack,
        dry_run: bool,
    ) -> None:
        self._spark, self._settings, self._dry_run = spark, settings, dry_run
        self._spared = spared
        self.passing = cleanup.enter_context(local_folder(spark))
        self.work: WorkFolder | None = None
        uri = self._work_uri()
        # Where the work folder is or would be. An earlier attempt may have used it.
        self.named = WorkFolder(uri) if uri else None
        if not dry_run:
            cleanup.callback(self._sweep)
        is_wanted = settings.parameters == "executors" or settings.work_dir
        if is_wanted and (problem := self.open_work()):
            raise UserError(f"{problem}. {_REMEDY}")

    @property
    def passes_locally(self) -> bool:
        """Whether tasks can read a few rows of a file in `passing`, without fetching all of it."""
        return self.passing is not None and not storage.is_remote(self.passing.uri)

    def open_work(self) -> str | None:
        """Set `work`, or say why there can be none. A dry run takes the folder on trust."""
        if self.work:
            return None
        folder = self.named
        if folder is None:
            self.work = self.passing
            return None if self.work else "With no --output, the executors have no work folder"
        if self._dry_run:
            self.work = folder
        elif problem := why_unshared(self._spark, folder, not self._settings.work_dir):
            return storage.redact(f"The work folder {folder.uri} will not do, as {problem}")
        else:
            self.work, self.passing = folder, self.passing or folder
            self._sweep()
        return None

    def _work_uri(self) -> str | None:
        output, work_dir = self._settings.output, self._settings.work_dir
        if work_dir:
            outputs.check_outside(work_dir, output)
            # Runs may share a work folder, and each attempt at one run finds its own subfolder.
            name = storage.resolve(output) if output else uuid.uuid4().hex
            uri = storage.join(work_dir, f"w2v-{hashlib.sha256(name.encode()).hexdigest()[:16]}")
        elif output:
            uri = storage.sibling(output, ".work")
        else:
            return None
        return uri if storage.is_remote(uri) else storage.resolve(uri)

    def _sweep(self) -> None:
        # Litter must not hide the run's own failure, and the next run sweeps again.
        with suppress(OSError, UserError):
            # PyArrow is not tried on a store that only Spark's connector may know.
            if self.named and (self.work or storage.kind(self.named.uri)):
                self.named.sweep(spared=self._spared())
