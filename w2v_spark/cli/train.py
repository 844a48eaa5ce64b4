"""The `train` command."""

from w2v_spark import pipeline
from w2v_spark.cli.bar import watching
from w2v_spark.cli.flags import with_flags
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.run.recovery import check_destination
from w2v_spark.run.review import check_references
from w2v_spark.run.tokenizer import choose_tokenizer
from w2v_spark.settings import Settings
from w2v_spark.spark.hadoop import surely_local
from w2v_spark.spark.session import spark_session
from w2v_spark.stages.read.source import check_source, read_source


@with_flags(Settings)
def train_command(*, dry_run: bool = False, settings: Settings) -> None:
    """Train vectors on text or baskets.

    Parameters
    ----------
    dry_run
        Count the corpus, print the plan and stop.
    """
    if settings.output is None and not dry_run:
        raise UserError("Give --output DIR, the folder to publish the model in.")
    train_from_source(settings, dry_run)


def train_from_source(settings: Settings, dry_run: bool = False) -> Model | None:
    check_source(settings)
    models = (settings.output, settings.init_from, settings.previous)
    if surely_local(*models, *settings.evaluate, *settings.min_scores):
        check_references(settings)
        check_destination(settings)
    if surely_local(settings.stop_words, settings.user_dictionary):
        choose_tokenizer(settings, for_arrays=False)
    with (
        watching() as watch,
        spark_session(settings.master, cores_in_task=settings.threads) as spark,
    ):
        return pipeline.run(read_source(spark, settings), settings, watch, dry_run)
