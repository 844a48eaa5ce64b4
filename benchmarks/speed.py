"""Whole processes beside the peers', and the search for each peer's best rate."""

from benchmarks.trials import Bench

# `peer_rates` tries others; MLlib's is its default. Time does not depend on the rate.
BEST_RATES = {"gensim": 0.05, "fasttext": 0.05, "mllib": 0.025}
TRIED_RATES = {"gensim": (0.05, 0.075), "fasttext": (0.05, 0.1)}
OURS = "w2v-spark"


def whole_process(bench: Bench):
    trials = [
        (OURS, "negative", 5, {}),
        ("gensim", "negative", 5, {}),
        ("fasttext", "negative", 5, {}),
        (OURS, "hierarchical", 5, {}),
        ("mllib", "hierarchical", 5, {}),
        (OURS, "hierarchical", 5, {"sample": 0}),
        (OURS, "negative", 5, {"partitions": 8}),
        (OURS, "negative", 5, {"partitions": 1, "threads": 2}),
        (OURS, "negative", 1, {}),
        (OURS, "negative", 10, {}),
        ("gensim", "negative", 1, {}),
    ]
    for trainer, objective, epochs, more in trials:
        settings = {"objective": objective, "epochs": epochs} | more
        if trainer == OURS:
            cost, model = bench.run_ours(**settings)
        else:
            cost, model = bench.run_peer(trainer, rate=BEST_RATES[trainer], **settings)
        yield {
            "trainer": trainer,
            "objective": objective,
            "epochs": epochs,
            "changed": ", ".join(f"{name} {value}" for name, value in more.items()),
            "seconds": cost["seconds"],
            "words_a_second": bench.token_count * epochs / cost["seconds"],
            "tree_mb": cost["tree_mb"],
        } | bench.score(model)


def peer_rates(bench: Bench):
    for trainer, rates in TRIED_RATES.items():
        for rate in rates:
            _, model = bench.run_peer(trainer, reuse=True, rate=rate, epochs=5)
            yield {"trainer": trainer, "rate": rate} | bench.score(model)
