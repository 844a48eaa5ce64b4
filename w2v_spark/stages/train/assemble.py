"""The trained model, with a manifest that says how it was made."""

import dataclasses
import platform
from importlib import metadata
from typing import TYPE_CHECKING, Any

import pyspark

from w2v_spark import __version__
from w2v_spark.core.round.state import State
from w2v_spark.errors import DeadEndError
from w2v_spark.model import Model, Tree
from w2v_spark.run.start import Start
from w2v_spark.stages.corpus.prepare import Corpus

if TYPE_CHECKING:
    from w2v_spark.settings import Settings


def assemble_model(
    state: State, start: Start, corpus: Corpus, settings: "Settings", run: dict[str, Any]
) -> Model:
    if all(record["loss"] is None for record in state.history):
        raise DeadEndError(
            "Nothing was trained: subsampling left no two words in a row. "
            "Raise --sample, or set it to 0."
        )
    parameters, vocabulary, tree = state.parameters, start.vocabulary, start.tree
    manifest: dict[str, Any] = {
        "settings": settings.recorded(),
        "tokenizer": corpus.tokenizer.to_json(),
        "plan": dataclasses.asdict(state.plan),
        "versions": _versions(state.plan.kernel),
        "corpus": corpus.figures | {"vocabulary": len(vocabulary)},
        "rounds": state.history,
        "run": run,
    }
    return Model(
        words=vocabulary.words.to_pylist(),
        counts=vocabulary.counts,
        vectors=parameters.inputs,
        output_vectors=parameters.outputs if tree is None else None,
        tree=None if tree is None else Tree(tree, parameters.outputs),
        phrases=corpus.phrases,
        items=start.base and start.base.items,
        manifest=manifest,
    )


def _versions(kernel: str) -> dict[str, str]:
    versions = {"w2v-spark": __version__, "python": platform.python_version()}
    versions["pyspark"] = pyspark.__version__
    return versions | {
        name: metadata.version(name) for name in sorted({"numpy", "pyarrow", kernel})
    }
