"""Publishing a trained model: by the driver, or a part in each task where executors hold it."""

import logging
import uuid
from collections.abc import Sequence
from functools import partial

from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.model import Model, load
from w2v_spark.model.folder.files import Written
from w2v_spark.model.folder.parts import Part, part_bytes, written_part
from w2v_spark.model.formats.store import publish
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.folders import why_unshared
from w2v_spark.spark.parcels import Parcels
from w2v_spark.stages.train.attempt import Attempt
from w2v_spark.storage.bundles import Bundle
from w2v_spark.storage.work import WorkFolder

log = logging.getLogger(__name__)


def publish_model(attempt: Attempt, model: Model, work: WorkFolder | None) -> Model:
    """The model to hand to the caller. `work` holds its matrices, unless the driver does."""
    output, overwrite = attempt.settings.output, attempt.settings.overwrite
    if output is None:
        return model.in_memory()
    if work is None:
        publish(model, output, overwrite)
    else:
        output = output if storage.is_remote(output) else storage.resolve(output)
        beside = WorkFolder(storage.sibling(output, ".work"))
        if work != beside and (problem := why_unshared(attempt.spark, beside, is_sparks=True)):
            log.info("The driver writes the model to its output, as %s", storage.redact(problem))
            publish(model, output, overwrite)
        else:
            publish(model, output, overwrite, partial(_on_executors, attempt.spark, work))
        model = load(output, lazy=True).with_changes(tokenizer_function=model.tokenizer_function)
    attempt.recovery.forget()
    log.info("Published %s words in %s", f"{len(model):,}", storage.redact(output))
    return model


def _on_executors(
    spark: SparkSession, work: WorkFolder, folder: str, parts: Sequence[Part]
) -> list[Written]:
    def write(number: int) -> Written:
        part = waiting.read(number)
        draft = storage.join(folder, f"draft-{uuid.uuid4().hex}")
        storage.write_bytes(draft, content := part_bytes(part))
        storage.move(draft, storage.join(folder, part.name))
        return written_part(part.name, content)

    # A part carries its words, so each task reads only its own.
    waiting = Bundle.write(storage.join(work.new("jobs"), "driver"), enumerate(parts))
    return Parcels.numbers(spark, len(waiting.keys), task_slots(spark)).map(write).collect()
