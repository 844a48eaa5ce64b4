"""Time and memory as the corpus, the partitions and the vocabulary grow, beside the estimates."""

import re

import numpy as np

from benchmarks.trials import SEPARATE_EXECUTORS, Bench
from w2v_spark.model.formats.store import read_manifest


def growth(bench: Bench):
    def trial(name, tokens=None, **settings):
        cost, output = bench.run_ours(tokens, **settings)
        log = (bench.work / "w2v-spark.log").read_text()
        asked = re.search(r"ask for ([\d.]+) (.)B on the driver and ([\d.]+) (.)B", log).groups()
        driver, worker = (float(asked[at]) * (1000 if asked[at + 1] == "G" else 1) for at in (0, 2))
        manifest = read_manifest(str(output))
        return (
            {"run": name, "words": manifest["words"], "rounds": manifest["plan"]["rounds"]}
            | cost
            | {"planned_driver_mb": driver, "planned_worker_mb": worker}
        )

    first = trial("the corpus")
    yield first
    yield trial("ten times the corpus", bench.part("tenfold", 10), max_vocab=first["words"])
    # Memory does not depend on the number of rounds.
    for partitions in (8, 128):
        yield trial(f"{partitions} partitions", partitions=partitions, rounds=3)
    yield trial(
        "1M words x 300, two executors",
        _million_words(bench),
        dim=300,
        min_count=1,
        epochs=1,
        partitions=2,
        rounds=2,
        warmup_tokens=0,
        master=SEPARATE_EXECUTORS,
    )


def _million_words(bench):
    """Every word four times, in random order, so that each round touches most rows."""
    words = np.random.default_rng(0).permutation(np.arange(4_000_000) % 1_000_000)
    path = bench.work / "million.txt"
    np.savetxt(path, words.reshape(-1, 20), fmt="w%d")
    return path
