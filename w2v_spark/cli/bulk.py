"""`neighbors` and `embed`: jobs that apply a model on Spark, and write Parquet."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydantic import Field
from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.cli.flags import with_flags
from w2v_spark.core.text.tokenizers import libraries_for
from w2v_spark.errors import UserError
from w2v_spark.model import Model, load
from w2v_spark.model.model import Matrix, Pooling
from w2v_spark.settings.base import Options
from w2v_spark.settings.baskets import BasketSourceSettings
from w2v_spark.spark.hadoop import hadoop_storage, surely_local
from w2v_spark.spark.probe import probe_workers
from w2v_spark.spark.session import spark_session
from w2v_spark.stages.apply.bulk import write_table
from w2v_spark.stages.apply.embed import embed, log_tally, new_tally
from w2v_spark.stages.apply.neighbors import neighbors
from w2v_spark.stages.baskets.grouping import with_baskets
from w2v_spark.stages.read.source import (
    check_source,
    filter_rows,
    plain_read_errors,
    read_source,
    text_column,
)
from w2v_spark.storage.tables import check_table_output

log = logging.getLogger(__name__)


class JobSettings(Options):
    output: str | None = Field(
        default=None, description="The folder to write the Parquet table in."
    )
    overwrite: bool = Field(default=False, description="Replace the table in the output folder.")
    master: str | None = Field(
        default=None,
        description="Spark master URL. Unset: what spark-submit gave, else all local cores.",
    )


class VectorSettings(Options):
    matrix: Matrix = Field(default="input", description="The vectors to use.")


class NeighborsSettings(VectorSettings, JobSettings):
    k: int = Field(default=10, ge=1, le=10_000, description="Neighbours for each word.")


class EmbedSettings(VectorSettings, JobSettings, BasketSourceSettings):
    pooling: Pooling = Field(
        default="mean", description="weighted lets frequent words count for less."
    )
    output_column: str = Field(
        default="vector", min_length=1, description="The name of the new column."
    )


@with_flags(NeighborsSettings)
def neighbors_command(model: str, /, *, settings: NeighborsSettings) -> None:
    """Write the nearest words of every word, on Spark.

    Args:
        model: The model's folder.
    """
    with bulk_job(model, settings, []) as (spark, loaded, output):
        write_table(neighbors(spark, loaded.with_matrix(settings.matrix), settings.k), output)


@with_flags(EmbedSettings)
def embed_command(model: str, /, *, settings: EmbedSettings) -> None:
    """Write a vector for each row of text or basket, on Spark.

    Args:
        model: The model's folder.
    """
    check_source(settings)
    with bulk_job(model, settings, settings.input) as (spark, loaded, output):
        frame = filter_rows(read_source(spark, settings), settings)
        if settings.is_baskets:
            frame, text = with_baskets(frame, settings)
        else:
            text = text_column(frame, settings.text_column)
        chosen, tally = loaded.with_matrix(settings.matrix), new_tally(spark)
        table = embed(frame, text, chosen, settings.pooling, settings.output_column, tally)
        write_table(table, output)
        log_tally(tally.value)


@contextmanager
def bulk_job(
    model: str, settings: JobSettings, inputs: Sequence[str]
) -> Iterator[tuple[SparkSession, Model, str]]:
    """Spark, the loaded model, and the checked output for the block's `write_table`."""
    output, started = settings.output, time.monotonic()
    if not output:
        raise UserError("Give --output, a folder for the Parquet table.")

    def prepare() -> Model:
        check_table_output(output, settings.overwrite, model, inputs)
        return load(model)

    # Local paths are refused before Spark starts. The others need Spark's credentials.
    loaded = prepare() if surely_local(model, output) else None
    with spark_session(settings.master) as spark, hadoop_storage(spark), plain_read_errors():
        loaded = prepare() if loaded is None else loaded
        log.info("Applying %s words of %d numbers", f"{len(loaded):,}", loaded.dim)
        needs = libraries_for(loaded.tokenizer.name) if inputs else ()
        probe_workers(spark.sparkContext, needs, trains=False)
        yield spark, loaded, output
    log.info("Wrote %s in %.0f s", storage.redact(output), time.monotonic() - started)
