"""The top 10 of every word: the `neighbors` job beside a loop over gensim's `most_similar`.

python benchmarks/neighbors.py MODEL
"""

import argparse
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from gensim.models import KeyedVectors

import w2v_spark

K = 10


def measure(model_path: str, gensim_words: int | None = 5000) -> list[dict[str, Any]]:
    """gensim's queries all cost the same, so `gensim_words` of them are timed and scaled up."""
    model = w2v_spark.load(model_path)
    keyed = KeyedVectors(model.dim)
    keyed.add_vectors(model.words, model.vectors)
    keyed.fill_norms()
    sample = np.random.default_rng(0).permutation(model.words)[:gensim_words].tolist()
    started = time.perf_counter()
    expected = {(word, near) for word in sample for near, _ in keyed.most_similar(word, topn=K)}
    gensim_seconds = (time.perf_counter() - started) * len(model) / len(sample)

    with tempfile.TemporaryDirectory() as folder:
        command = ["w2v_spark", "neighbors", model_path, "--output", folder, "--k", str(K)]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", *command], check=True)
        seconds = time.perf_counter() - started
        table = pq.read_table(folder, filters=[("word", "in", sample)])
    found = set(zip(table["word"].to_pylist(), table["neighbor"].to_pylist(), strict=True))
    agreement = len(found & expected) / len(expected)

    def row(method: str, seconds: float, timed: int, agreement: float) -> dict[str, Any]:
        figures = {"seconds": seconds, "speedup": gensim_seconds / seconds, "agreement": agreement}
        return {"method": method, "words": len(model), "words_timed": timed} | figures

    return [
        row("gensim most_similar, in a loop", gensim_seconds, len(sample), 1.0),
        row("w2v-spark neighbors, with Spark's start", seconds, len(model), agreement),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--gensim-words", type=int, default=5000, help="0 times every word")
    arguments = parser.parse_args()
    print("| method | words timed | seconds for all | speed-up | same neighbours |")
    print("| --- | --- | --- | --- | --- |")
    line = "| {method} | {words_timed:,} | {seconds:.1f} | {speedup:.1f} | {agreement:.2%} |"
    for result in measure(arguments.model, arguments.gensim_words or None):
        print(line.format(**result))
