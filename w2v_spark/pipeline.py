"""A training run: the stages, in order."""

from collections.abc import Callable
from contextlib import ExitStack

from pyspark.sql import DataFrame

from w2v_spark.core.round.state import State
from w2v_spark.core.text.tokenizers import libraries_for
from w2v_spark.model import Model, load
from w2v_spark.run.progress import log_round
from w2v_spark.run.recovery import Recovery
from w2v_spark.run.refine import refine
from w2v_spark.run.review import Review
from w2v_spark.run.start import Start, carried_over
from w2v_spark.settings import Settings
from w2v_spark.spark.errors import plain_user_errors
from w2v_spark.spark.hadoop import hadoop_storage
from w2v_spark.spark.probe import probe_workers
from w2v_spark.spark.session import context_of
from w2v_spark.stages.baskets.prepare import prepare_baskets
from w2v_spark.stages.corpus.prepare import prepare_corpus
from w2v_spark.stages.read.source import filter_rows
from w2v_spark.stages.train.assemble import assemble_model
from w2v_spark.stages.train.encode import encode
from w2v_spark.stages.train.plan import announce, check_kernel, form_of, make_plan
from w2v_spark.stages.train.rounds import run_round


def train(dataframe: DataFrame, settings: Settings | None = None) -> Model:
    """Train on a DataFrame, in its own Spark session. With `settings.output`, also publish."""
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
    context = context_of(frame)
    with plain_user_errors(), hadoop_storage(frame.sparkSession), ExitStack() as cleanup:
        base = load(settings.init_from) if settings.init_from else None
        if base:
            settings = settings.continuing(base.dim, base.manifest.get("settings", {}))
        recovery, review = Recovery(settings, base), Review(settings, base)
        cleanup.enter_context(recovery.forgetting_dead_ends())
        workers = probe_workers(
            context, libraries_for(base.tokenizer.name if base else settings.tokenizer)
        )
        check_kernel(settings.kernel, workers)

        frame, reading = filter_rows(frame, settings), settings
        if baskets := prepare_baskets(frame, settings, base) if settings.is_baskets else None:
            cleanup.callback(baskets.release)
            settings = baskets.settings
            frame, reading = baskets.frame, settings.model_copy(update={"text_column": None})
        corpus = prepare_corpus(frame, reading, carried_over(base))
        cleanup.callback(corpus.release)
        corpus.figures["malformed_rows"] = malformed_rows

        start = Start.of(corpus.vocabulary, base, settings)
        stored = recovery.stored_plan(corpus.vocabulary)
        plan = stored or make_plan(settings, start, workers)
        announce(plan, settings, start.vocabulary.counts, workers, context)
        review.check_vocabulary(len(start.vocabulary))
        if dry_run:
            return None

        shards = encode(corpus, start.ids, plan, settings.max_sentence_length)
        cleanup.callback(shards.cells.unpersist)
        corpus.release()
        if finished := recovery.finished_model(shards.fingerprint):
            return finished

        task = context.broadcast(start.task(form_of(settings)))
        cleanup.callback(task.destroy)
        state = recovery.stored_state() or State(plan, start.parameters(settings.dim, plan.seed))
        watch(state)
        for round_ in state.remaining():
            state = run_round(state, round_, shards.cells, task)
            watch(state)
            recovery.checkpoint(state)

        start.temper(state.parameters, plan.seed)
        model = refine(assemble_model(state, start, corpus, settings, recovery.run), settings, base)
        model = review.approve(baskets.finish(model) if baskets else model)
        recovery.publish(model)
        return model
