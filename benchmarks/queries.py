"""The commands that use a model, and `neighbors` beside a loop over gensim's `most_similar`."""

import sys
import time
from statistics import median

import numpy as np
import pyarrow.parquet as pq

import w2v_spark
from benchmarks.processes import measure_process
from benchmarks.trials import Bench

K = 10
# gensim's queries all cost the same, so this many are timed and scaled up to the vocabulary.
GENSIM_WORDS = 5000


def commands(bench: Bench):
    _, path = bench.run_ours()
    model, table = w2v_spark.load(path), bench.work / "neighbors"

    def row(name, *arguments, runs=1):
        command = [sys.executable, "-m", "w2v_spark", name, path, *arguments]
        costs = (measure_process(command, bench.work / "query.log") for _ in range(runs))
        return {"command": name, "seconds": median(cost["seconds"] for cost in costs)}

    yield row("similar", model.words[0], runs=5)
    yield row("evaluate", *(bench.evaluation / f for f in ("questions-words.txt", "men-3000.txt")))
    yield row("report", "--overwrite")
    yield row("neighbors", "--output", table, "--overwrite", "--k", K)

    sample = np.random.default_rng(0).permutation(model.words)[:GENSIM_WORDS].tolist()
    seconds, expected = _ask_gensim(model, sample)
    rows = pq.read_table(table, filters=[("word", "in", sample)]).to_pylist()
    agreement = len({(each["word"], each["neighbor"]) for each in rows} & expected) / len(expected)
    yield {
        "command": f"the same from gensim ({agreement:.2%} agree)",
        "seconds": seconds * len(model) / len(sample),
    }


def _ask_gensim(model, words):
    from gensim.models import KeyedVectors

    keyed = KeyedVectors(model.dim)
    keyed.add_vectors(model.words, model.vectors)
    keyed.fill_norms()
    started = time.perf_counter()
    pairs = {(word, near) for word in words for near, _ in keyed.most_similar(word, topn=K)}
    return time.perf_counter() - started, pairs
