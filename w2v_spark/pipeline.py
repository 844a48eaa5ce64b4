"""A training run: the stages, in order."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from pyspark.sql import DataFrame

from w2v_spark.core.huffman import huffman_tree
from w2v_spark.core.parameters import Parameters
from w2v_spark.core.state import State
from w2v_spark.core.task import Task
from w2v_spark.model import Model
from w2v_spark.model.store import check_output, publish
from w2v_spark.progress import log_round
from w2v_spark.settings import Settings
from w2v_spark.stages.assemble import assemble_model
from w2v_spark.stages.corpus import prepare_corpus
from w2v_spark.stages.encode import encode
from w2v_spark.stages.hadoop import hadoop_storage
from w2v_spark.stages.plan import announce, choose_kernel, form_of, make_plan
from w2v_spark.stages.read import filter_rows
from w2v_spark.stages.rounds import run_round
from w2v_spark.stages.session import plain_user_errors
from w2v_spark.stages.workers import probe_workers
from w2v_spark.storage import redact

log = logging.getLogger(__name__)


def train(dataframe: DataFrame, settings: Settings | None = None) -> Model:
    """Train on a DataFrame, on its own Spark session. With `settings.output`, also publish."""
    model = run(dataframe, settings or Settings())
    assert model is not None
    return model


def run(
    frame: DataFrame,
    settings: Settings,
    watch: Callable[[State], None] = log_round,
    dry_run: bool = False,
) -> Model | None:
    """`watch` sees the state before the first round and after each. A dry run returns None."""
    context = frame.sparkSession.sparkContext
    with plain_user_errors(), hadoop_storage(frame.sparkSession), ExitStack() as cleanup:
        if settings.output:
            check_output(settings.output, settings.overwrite, settings.input)
        workers = probe_workers(context)
        kernel = choose_kernel(settings, workers)

        corpus = prepare_corpus(filter_rows(frame, settings), settings)
        cleanup.callback(corpus.release)
        counts = corpus.vocabulary.counts
        plan = make_plan(settings, int(counts.sum()), kernel, workers.slots)
        announce(plan, settings, counts, workers, context)
        if dry_run:
            return None

        shards = encode(corpus.blocks, corpus.vocabulary, plan, settings.max_sentence_length)
        cleanup.callback(shards.cells.unpersist)
        corpus.release()

        tree = huffman_tree(counts) if settings.objective == "hierarchical" else None
        task = context.broadcast(Task.of(form_of(settings), counts, tree))
        cleanup.callback(task.destroy)
        outputs = len(counts if tree is None else tree)
        state = State(plan, Parameters.initial(len(counts), outputs, settings.dim, plan.seed))
        watch(state)
        for round_ in state.remaining():
            state = run_round(state, round_, shards.cells, task)
            watch(state)

        model = assemble_model(state, corpus, tree, settings)
        if settings.output:
            publish(model, settings.output, settings.overwrite)
            log.info("Published %s words in %s", f"{len(counts):,}", redact(settings.output))
        return model
