"""A training run: read -> tokenize -> count -> encode -> rounds -> review -> publish."""

from collections.abc import Callable
from contextlib import ExitStack

from pyspark.sql import DataFrame

from w2v_spark.core.round.state import State
from w2v_spark.core.text.tokenizers import libraries_for
from w2v_spark.errors import UserError
from w2v_spark.model import Model, load
from w2v_spark.run.origin import Origin
from w2v_spark.run.progress import log_round
from w2v_spark.run.recovery import Recovery
from w2v_spark.run.refine import refine
from w2v_spark.run.review import Review
from w2v_spark.run.start import Start, carried_over
from w2v_spark.settings import Settings
from w2v_spark.spark.cluster import BOUNDED_BATCHES, is_local, preferring
from w2v_spark.spark.errors import plain_user_errors
from w2v_spark.spark.hadoop import hadoop_storage
from w2v_spark.spark.probe import probe_workers
from w2v_spark.spark.session import session_of
from w2v_spark.stages.corpus.prepare import prepare_corpus
from w2v_spark.stages.source import open_source
from w2v_spark.stages.train.assemble import assemble_model
from w2v_spark.stages.train.encode import encode
from w2v_spark.stages.train.places import Places
from w2v_spark.stages.train.plan import Planner, check_kernel
from w2v_spark.stages.train.rounds import choose_site, train_rounds


def train(dataframe: DataFrame, settings: Settings | None = None) -> Model:
    """Train on a DataFrame, in its own Spark session. With `settings.output`, also publish."""
    if not isinstance(settings, Settings | None):
        raise UserError(
            f"The settings are a {type(settings).__name__}. Write w2v_spark.Settings(dim=100), "
            "or w2v_spark.Settings(**values) for a dictionary."
        )
    model = run(dataframe, settings or Settings())
    assert model is not None
    return model


def run(
    frame: DataFrame,
    settings: Settings,
    watch: Callable[[State], None] = log_round,
    dry_run: bool = False,
    malformed_rows: int = 0,
) -> Model | None:
    """`watch` sees the state before the first round and after each. A dry run returns None."""
    spark = session_of(frame)
    with ExitStack() as cleanup:
        for block in plain_user_errors(), hadoop_storage(spark), preferring(spark, BOUNDED_BATCHES):
            cleanup.enter_context(block)
        base = load(settings.init_from) if settings.init_from else None
        if base:
            settings = settings.continuing(base.dim, base.manifest.get("settings", {}))
        review = Review(settings, base)
        recovery = Recovery(settings, base, dry_run)
        workers = probe_workers(
            spark, libraries_for(base.tokenizer.name if base else settings.tokenizer)
        )
        check_kernel(settings.kernel, workers)
        places = Places(spark, settings, recovery.needed_folders, cleanup, dry_run)
        cleanup.enter_context(recovery.forgetting_dead_ends())

        source = open_source(frame, settings, base)
        cleanup.callback(source.release)
        settings = source.settings
        corpus = prepare_corpus(source.frame, settings, carried_over(base), places.passing)
        cleanup.callback(corpus.release)
        corpus.figures["malformed_rows"] = malformed_rows

        start = Start.of(corpus.vocabulary, base, settings)
        planner = Planner.of(settings, start, workers, is_local(spark), 0)
        plan = recovery.stored_plan(corpus.vocabulary) or planner.plan()
        site = choose_site(planner, plan, places)
        planner.announce(plan, site)
        review.check_vocabulary(len(start.vocabulary))
        if dry_run:
            return None

        folder = places.passing if site.on_driver else places.work
        cells = encode(corpus, start, planner.work.form, plan, settings, folder, cleanup)
        corpus.release()
        if finished := recovery.finished_model(cells.fingerprint):
            return finished

        origin = Origin(planner.work.layout, plan.seed, start)
        state, home = train_rounds(spark, plan, site, cells, origin, places, recovery, watch)

        model = assemble_model(state, home.parameters, start, corpus, settings, recovery.run)
        model = review.approve(source.finish(refine(model, settings, base)))
        recovery.publish(model)
        return model
