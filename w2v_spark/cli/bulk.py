"""`neighbors` and `embed`: jobs that apply a model on Spark, and write Parquet."""

import logging
import os
import time
from collections.abc import Callable, Sequence

from pydantic import Field
from pyspark.sql import DataFrame, SparkSession

from w2v_spark import storage
from w2v_spark.cli.flags import with_flags
from w2v_spark.errors import UserError
from w2v_spark.model import Model, load
from w2v_spark.model.model import Matrix, Pooling
from w2v_spark.model.tables import check_table_output
from w2v_spark.settings.base import Options
from w2v_spark.settings.reading import SourceSettings
from w2v_spark.stages.bulk import write_table
from w2v_spark.stages.embed import embed
from w2v_spark.stages.hadoop import hadoop_storage
from w2v_spark.stages.neighbors import neighbors
from w2v_spark.stages.read import check_source, filter_rows, read_source, text_column
from w2v_spark.stages.session import spark_session

log = logging.getLogger(__name__)

# With any of these, Hadoop's configuration may give a plain path another meaning.
_CLUSTER_VARIABLES = ("PYSPARK_GATEWAY_PORT", "HADOOP_CONF_DIR", "SPARK_CONF_DIR", "SPARK_HOME")


class JobSettings(Options):
    output: str | None = Field(None, description="The folder to write the Parquet table in.")
    overwrite: bool = Field(False, description="Replace the table in the output folder.")
    master: str | None = Field(
        None, description="Spark master URL. Unset: what spark-submit gave, else all local cores."
    )


class VectorSettings(Options):
    matrix: Matrix = Field("input", description="The vectors to use.")


class NeighborsSettings(VectorSettings, JobSettings):
    k: int = Field(10, ge=1, le=10_000, description="Neighbours for each word.")


class EmbedSettings(VectorSettings, JobSettings, SourceSettings):
    pooling: Pooling = Field("mean", description="weighted lets frequent words count for less.")
    output_column: str = Field("vector", min_length=1, description="The name of the new column.")


@with_flags(NeighborsSettings)
def neighbors_command(model: str, /, *, settings: NeighborsSettings) -> None:
    """Write the nearest words of every word, on Spark.

    Args:
        model: The model's folder.
    """

    def table(spark: SparkSession, loaded: Model) -> DataFrame:
        return neighbors(spark, loaded.with_matrix(settings.matrix), settings.k)

    run_job(model, settings, [], table)


@with_flags(EmbedSettings)
def embed_command(model: str, /, *, settings: EmbedSettings) -> None:
    """Write a vector for each row of text or basket, on Spark.

    Args:
        model: The model's folder.
    """

    def table(spark: SparkSession, loaded: Model) -> DataFrame:
        frame = filter_rows(read_source(spark, settings), settings)
        text = text_column(frame, settings.text_column)
        chosen = loaded.with_matrix(settings.matrix)
        return embed(frame, text, chosen, settings.pooling, settings.output_column)

    check_source(settings)
    run_job(model, settings, settings.input, table)


def run_job(
    model: str,
    settings: JobSettings,
    inputs: Sequence[str],
    table: Callable[[SparkSession, Model], DataFrame],
) -> None:
    """Check the output, load the model, and write the table that the function makes of it."""
    output, started = settings.output, time.monotonic()
    if not output:
        raise UserError("Give --output, a folder for the Parquet table.")

    def prepare() -> Model:
        check_table_output(output, settings.overwrite, model, inputs)
        return load(model)

    # Local paths are refused before Spark starts. The others need Spark's credentials.
    needs_spark = any(map(storage.is_remote, (model, output))) or any(
        map(os.environ.get, _CLUSTER_VARIABLES)
    )
    loaded = None if needs_spark else prepare()
    with spark_session(settings.master) as spark, hadoop_storage(spark):
        loaded = prepare() if loaded is None else loaded
        log.info("Applying %s words of %d numbers", f"{len(loaded):,}", loaded.dim)
        write_table(table(spark, loaded), output)
    log.info("Wrote %s in %.0f s", storage.redact(output), time.monotonic() - started)
