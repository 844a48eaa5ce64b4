"""The graph of a run: its walks before training, and its smoothing and scores after."""

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame

from w2v_spark.core.digests import Digests
from w2v_spark.core.graph.walks import Walking
from w2v_spark.core.text.buffers import ids_among
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.model.matrices import added
from w2v_spark.model.recommend.metrics import score_lines
from w2v_spark.run.learned import Learned
from w2v_spark.run.waiting import NO_WORDS
from w2v_spark.spark.descriptions import describe
from w2v_spark.spark.memory import Memory
from w2v_spark.spark.probe import Workers
from w2v_spark.stages.corpus.account import doubtful_ids, log_commonest
from w2v_spark.stages.corpus.prepare import Corpus
from w2v_spark.stages.graph.edges import Edges
from w2v_spark.stages.graph.holdout import Questions, sample_edges
from w2v_spark.stages.graph.neighbourhoods import neighbourhoods
from w2v_spark.stages.graph.shards import Shards
from w2v_spark.stages.graph.smoothing import smoothed
from w2v_spark.stages.graph.walks import Walks
from w2v_spark.stages.items.descriptions import digest_of, find_descriptions, item_table
from w2v_spark.storage.work import WorkFolder

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# Walks from a node fall with the square root of the nodes, from the most at this many to the least.
_SMALL_GRAPH_NODES, _MOST_WALKS, _LEAST_WALKS = 10_000, 40, 10
# An update whose graph has under this share of the earlier one's edges was given only the new ones.
_LEAST_UPDATED_SHARE = 0.5
_COUNTED = {
    "self_loops": "self-loops",
    "dead_ends": "dead ends",
    "repeated_edges": "rows that repeat an edge",
    "held_out_rows": "rows held out",
    "rare_nodes": "rare nodes left out",
}


@dataclass(eq=False)
class Graph:
    settings: "Settings"
    _edges: Edges
    _descriptions: DataFrame | None
    _base: Model | None
    _cleanup: ExitStack
    _shards: Shards | None = None

    @classmethod
    def open(cls, frame: DataFrame, settings: "Settings", base: Model | None) -> "Graph":
        describe(frame.sparkSession, "read the edges")
        descriptions, edges = find_descriptions(frame, settings), Edges.of(frame, settings)
        (cleanup := ExitStack()).callback(edges.release)
        return cls(settings, edges, descriptions, base, cleanup)

    def corpus(self, folder: WorkFolder | None, workers: Workers) -> Corpus:
        settings, edges, spark = self.settings, self._edges, self._edges.training.sparkSession
        Learned.to_avoid(self._base, settings).check_whole(edges.digest)
        describe(spark, "number the nodes and deal their edges to shards")
        rows = edges.figures["edge_rows"]
        shards = self._shards = Shards.of(edges.training, rows, settings, folder, self._cleanup)
        figures = self._checked_figures(shards)

        share = min(1, math.sqrt(_SMALL_GRAPH_NODES / len(shards.nodes)))
        each = settings.walks or max(_LEAST_WALKS, round(_MOST_WALKS * share))
        log.info("Walking %d times from each node, for up to %d nodes", each, settings.walk_length)
        describe(spark, "walk")
        walking = Walking(
            shards.starts, each, settings.walk_length, settings.p, settings.q, settings.seed
        )
        walks = Walks.of(shards, walking, workers, folder, self._cleanup)
        visits = walks.visits()
        figures |= {"walks_a_node": each, "tokens": int(visits.counts.sum())}
        as_written = Tokenizer("tokens", lowercase=False)
        return Corpus(visits, NO_WORDS, as_written, None, figures, walks, edges.digest)

    def new_digests(self, sentences: Digests) -> Digests:
        return sentences

    def check_room(self, words: int, memory: Memory) -> None:
        """Nothing to check: smoothing needs no more memory than a round has already used."""

    def finish(self, model: Model, previous: Model | None) -> Model:
        settings, spark = self.settings, self._edges.training.sparkSession
        describe(spark, "smooth the vectors")
        assert self._shards is not None
        rows = ids_among(model.word_array, self._shards.nodes.words)
        degrees, inputs, outputs = np.zeros(len(model), int), model.input_rows, model.output_rows
        degrees[rows[rows >= 0]] = self._shards.arcs_of_nodes[rows >= 0]
        neighbours = partial(neighbourhoods, self._shards, rows, len(model))
        trained = inputs if outputs is None else added(inputs, outputs)
        vectors = smoothed(trained, neighbours(), degrees, self._cleanup)
        model = model.with_changes(vectors=vectors, plain_vectors=model.input_rows)
        if self._descriptions is not None:
            model = model.with_changes(items=item_table(self._descriptions, model))
        if not settings.holdout:
            return model
        describe(spark, "score the held-out edges")
        sample = sample_edges(self._edges.held, settings.directed)
        questions = Questions.of(sample, model, neighbours())
        found: dict[str, Any] = {"edges": questions.scores(model, settings.holdout_k)}
        for line in score_lines(found):
            log.info("%s", line)
        if previous and settings.max_score_drop is not None:
            found["hit_rate_change"] = questions.change(model, previous, settings.holdout_k)
        return model.with_record(**found)

    def fingerprint(self) -> str:
        """Smoothing reads every edge, and the walks may have missed one."""
        described = "" if self._descriptions is None else digest_of(self._descriptions)
        return f"{self._edges.digest.total} {described}"

    def release(self) -> None:
        self._cleanup.close()

    def _checked_figures(self, shards: Shards) -> dict[str, int]:
        """Log the graph's account, and refuse an update that was given only a part of it."""
        settings, figures = self.settings, self._edges.figures | shards.figures
        figures["nodes"] = len(shards.nodes)
        unused = ("blank_ids", "unreadable_ids", "zero_weights", "held_out_rows")
        extra = figures["edge_rows"] - sum(map(figures.__getitem__, unused)) - figures["edges"]
        # The rest are repeats, unless edges were dropped with their rare nodes.
        figures |= {} if figures["rare_nodes"] else {"repeated_edges": extra}
        counted = [
            f"{figures[name]:,} {said}" for name, said in _COUNTED.items() if figures.get(name)
        ]
        log.info(
            "%s rows make %s graph of %s nodes and %s edges%s",
            f"{figures['edge_rows']:,}",
            "a directed" if settings.directed else "an undirected",
            *(f"{figures[name]:,}" for name in ("nodes", "edges")),
            f", with {', '.join(counted)}" if counted else "",
        )
        log_commonest(shards.nodes, "nodes")
        columns = [settings.source_column or "", settings.target_column or ""]
        for doubt in doubtful_ids(shards.nodes, "node", columns, settings.where):
            log.warning("%s", doubt)
        before = self._base.record.corpus.get("edges", 0) if self._base else 0
        if figures["edges"] < _LEAST_UPDATED_SHARE * before:
            raise UserError(
                f"The model of --init-from has learned {before:,} edges, and this input has only "
                f"{figures['edges']:,}. Walks cross old and new edges, so give an update all of "
                "them. If the graph has really shrunk so much, train afresh."
            )
        return figures
