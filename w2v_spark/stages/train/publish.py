"""Publishing a trained model: by the driver, or a part in each task where executors hold it."""

import logging
from functools import partial

from w2v_spark import storage
from w2v_spark.core.arrays import Floats
from w2v_spark.model import Model
from w2v_spark.model.folder.finding import read_model
from w2v_spark.model.folder.publishing import WriteParts, publish, write_here
from w2v_spark.run.blocks import StoredBlocks
from w2v_spark.spark.descriptions import describe
from w2v_spark.spark.folders import why_unshared
from w2v_spark.stages.train.attempt import Attempt
from w2v_spark.stages.train.part_files import write_by_spark, write_on_mount
from w2v_spark.storage.work import WorkFolder

log = logging.getLogger(__name__)


def publish_model(attempt: Attempt, model: Model, trained: Floats | StoredBlocks | None) -> Model:
    """The model to hand to the caller. `trained` has its parameters, if this run trained it."""
    output, overwrite = attempt.settings.output, attempt.settings.overwrite
    if output is None:
        return model.in_memory()
    describe(attempt.spark, "publish the model")
    if isinstance(trained, StoredBlocks):
        output = output if storage.is_remote(output) else storage.resolve(output)
        publish(model, output, overwrite, _writer_of_parts(attempt, trained, output))
        # The blocks are about to go, so the caller's model reads the published files.
        # It keeps its tables, of which a large shop's driver has no room for a second copy.
        stored = Model(**read_model(output, lazy=True, with_tables=False))
        if stored.record.rounds != model.record.rounds:
            raise OSError(f"Another job has just replaced the model in {storage.redact(output)}.")
        model = stored.with_changes(
            tables=model.tables, tokenizer_function=model.tokenizer_function
        )
    else:
        publish(model, output, overwrite)
    attempt.recovery.note_published()
    attempt.places.note_published()
    log.info("Published %s words in %s", f"{len(model):,}", storage.redact(output))
    return model


def _writer_of_parts(attempt: Attempt, trained: StoredBlocks, output: str) -> WriteParts:
    spark, work = attempt.spark, attempt.places.work
    assert work is not None
    beside = WorkFolder(storage.sibling(output, ".work"), work.attempt)
    problem = None
    if beside.is_mounted and not work.is_mounted:
        problem = "only Spark can read the work folder"
    elif beside != work:
        problem = why_unshared(spark, beside)
        beside.remove_if_empty()
    if problem:
        log.info("The driver writes the model, a part at a time, as %s.", storage.redact(problem))
        return write_here
    if beside.is_mounted:
        return partial(write_on_mount, spark, work)
    return partial(write_by_spark, spark, work, trained)
