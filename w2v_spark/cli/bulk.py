"""`neighbors` and `embed`: jobs that apply a model on Spark, and write Parquet."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import Field
from pyspark.sql import Observation, SparkSession

from w2v_spark import storage
from w2v_spark.bulk import GROUPING, MOST_RESULTS, embed, neighbors
from w2v_spark.cli.flags import with_flags
from w2v_spark.errors import UserError
from w2v_spark.model import Model, load
from w2v_spark.model.model import Matrix, Pooling
from w2v_spark.model.selection import read_ids, warn_if_all_unknown
from w2v_spark.settings.base import Options
from w2v_spark.settings.baskets import BasketSourceSettings
from w2v_spark.settings.reading import SourceSettings
from w2v_spark.spark.hadoop import hadoop_storage, surely_local
from w2v_spark.spark.session import spark_session
from w2v_spark.stages.apply.table import check_output, write_table
from w2v_spark.stages.read.source import check_source, plain_read_errors, read_source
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


class RuleSettings(Options):
    only: str | None = Field(default=None, description="A file of the only ids that may be listed.")
    exclude: str | None = Field(default=None, description="A file of ids that are never listed.")
    only_table: str | None = Field(
        default=None, description="In place of --only: a one-column table of Spark's catalog."
    )
    exclude_table: str | None = Field(default=None, description="The same for --exclude.")
    category: list[str] = Field(default=[], description="List only this category. Repeatable.")

    def rules(self, spark: SparkSession, model: Model) -> dict[str, Any]:
        """The keywords `only`, `exclude` and `category` of a job."""
        rules: dict[str, Any] = {"category": self.category or None}
        for name in ("only", "exclude"):
            file, table = getattr(self, name), getattr(self, f"{name}_table")
            if file is not None and table is not None:
                raise UserError(f"Give --{name} or --{name}-table, not both.")
            if file is not None:
                rules[name] = read_ids(file)
                warn_if_all_unknown(model, rules[name], f"--{name}")
            elif table is not None:
                try:
                    rules[name] = read_source(spark, SourceSettings(table=table))
                except UserError as error:
                    raise UserError(str(error).replace("--table", f"--{name}-table")) from None
        return rules


class NeighborsSettings(RuleSettings, VectorSettings, JobSettings):
    k: int = Field(default=10, ge=1, le=MOST_RESULTS, description="Neighbours for each word.")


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
        rules = settings.rules(spark, loaded)
        write_table(neighbors(loaded, spark, settings.k, matrix=settings.matrix, **rules), output)


@with_flags(EmbedSettings)
def embed_command(model: str, /, *, settings: EmbedSettings) -> None:
    """Write a vector for each row of text or basket, on Spark.

    Args:
        model: The model's folder.
    """
    check_source(settings)
    with bulk_job(model, settings, settings.input) as (spark, loaded, output):
        observation = Observation()
        table = embed(
            loaded,
            read_source(spark, settings),
            pooling=settings.pooling,
            output_column=settings.output_column,
            matrix=settings.matrix,
            observation=observation,
            **grouping_of(settings),
        )
        write_table(table, output)
        _log_counts(observation.get)


def grouping_of(settings: BasketSourceSettings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in GROUPING & settings.model_fields_set}


@contextmanager
def bulk_job(
    model: str, settings: JobSettings, inputs: Sequence[str]
) -> Iterator[tuple[SparkSession, Model, str]]:
    """Spark, the loaded model, and the checked output for the block's `write_table`."""
    output, started = settings.output, time.monotonic()
    if not output:
        raise UserError("Give --output, a folder for the Parquet table.")
    loaded = None
    # Local paths are refused before Spark starts. The others need Spark's credentials.
    if surely_local(model, output, master=settings.master):
        check_table_output(output, settings.overwrite, model, inputs)
        loaded = load(model)
    with spark_session(settings.master) as spark, hadoop_storage(spark), plain_read_errors():
        if loaded is None:
            check_output(spark, output, settings.overwrite, model, inputs)
            loaded = load(model)
        log.info("Applying %s words of %d numbers", f"{len(loaded):,}", loaded.dim)
        yield spark, loaded, output
    log.info("Wrote %s in %.0f s", storage.redact(output), time.monotonic() - started)


def _log_counts(counts: dict[str, int]) -> None:
    # A server need not report what was observed.
    if not counts:
        return
    known, composed = counts["known_tokens"], counts["composed_tokens"]
    tokens = max(counts["tokens"], 1)
    log.info(
        f"Embedded {counts['rows']:,} rows; the model knows {known / tokens:.1%} of their tokens"
        + f", and composed {composed / tokens:.1%} from subwords" * (composed > 0)
    )
    if null := counts["null_vectors"]:
        log.warning("Rows with no known word, whose vector is null: %s", f"{null:,}")
    if counts["unreadable_text"]:
        log.warning("Some of the text is not UTF-8, and its words were lost. Check --encoding.")
