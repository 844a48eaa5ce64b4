"""Whole processes beside the peers', and the search for each peer's best rate."""

import sys
import tempfile
from operator import itemgetter

from benchmarks.trials import Bench

# `peer_rates` tries others; MLlib's is its default. Time does not depend on the rate.
BEST_RATES = {"gensim": 0.05, "fasttext": 0.05, "mllib": 0.025, "drop-in": 0.025}
TRIED_RATES = {"gensim": (0.05, 0.075), "fasttext": (0.05, 0.1)}
OURS, EPOCHS = "w2v-spark", 5


def whole_process(bench: Bench):
    """The headline: each row is the run of median time, and the rows' runs take turns."""
    with tempfile.TemporaryDirectory() as empty:
        cold = {"NUMBA_CACHE_DIR": empty, "XDG_CACHE_HOME": empty}
        yield _trial(bench, OURS, "negative", {}, cold) | {"changed": "nothing cached"}
    bench.warm_caches()
    trials = [(OURS, {"partitions": 2}), (OURS, {"partitions": 8}), ("gensim", {})]
    turns = [
        [_trial(bench, t, "negative", more) for t, more in trials] for _ in range(bench.repeats)
    ]
    for runs in zip(*turns, strict=True):
        yield sorted(runs, key=itemgetter("seconds"))[len(runs) // 2]


def other_peers(bench: Bench):
    for objective in ("negative", "hierarchical"):
        bench.warm_caches(objective=objective)
    for trainer, objective, more in [
        (OURS, "negative", {}),
        (OURS, "negative", {"partitions": 1, "threads": 2}),
        ("fasttext", "negative", {}),
        (OURS, "hierarchical", {}),
    ]:
        yield _trial(bench, trainer, objective, more)


def drop_in(bench: Bench):
    """The same Spark ML program with each import. Ours runs before and after MLlib's."""
    bench.warm_caches(objective="hierarchical")
    for trainer in ("drop-in", "mllib", "drop-in"):
        yield _trial(bench, trainer, "hierarchical", {})


def _trial(bench, trainer, objective, more, environment=None):
    settings = {"objective": objective, "epochs": EPOCHS} | more
    if trainer == OURS:
        cost, model = bench.run_ours(environment=environment, **settings)
    else:
        cost, model = bench.run_peer(trainer, rate=BEST_RATES[trainer], **settings)
    row = {
        "trainer": trainer,
        "objective": objective,
        "changed": ", ".join(f"{name} {value}" for name, value in more.items()),
        "seconds": cost["seconds"],
        "words_a_second": bench.token_count * EPOCHS / cost["seconds"],
        "tree_mb": cost["tree_mb"],
    } | bench.score(model)
    print("run:", row, file=sys.stderr, flush=True)
    return row


def peer_rates(bench: Bench):
    for trainer, rates in TRIED_RATES.items():
        for rate in rates:
            _, model = bench.run_peer(trainer, reuse=True, rate=rate, epochs=5)
            yield {"trainer": trainer, "rate": rate} | bench.score(model)
