"""Quality against the number of partitions. No time is taken, so our runs share one Spark."""

import w2v_spark
from benchmarks.speed import BEST_RATES
from benchmarks.trials import REFERENCE, SEPARATE_EXECUTORS, Bench
from w2v_spark.spark.session import spark_session

MODELS = [(a, o) for a in ("skipgram", "cbow") for o in ("negative", "hierarchical")]


def whole_corpus(bench: Bench):
    yield from _ours(
        bench, bench.tokens, [(*m, "curvature", n) for n in (1, 8, 128, 512) for m in MODELS]
    )


def three_seeds(bench: Bench):
    """One partition alone varies by 1.5 points from seed to seed."""
    for seed in (1, 2, 3):
        trials = [(*MODELS[0], "curvature", n) for n in (1, 8, 128, 512)]
        yield from ({"seed": seed} | row for row in _ours(bench, bench.tokens, trials, seed))


def baselines(bench: Bench):
    yield from _ours(bench, bench.tokens, [(*MODELS[0], "mean", n) for n in (2, 8, 32)])
    for partitions in (2, 8, 32):
        settings = {"rate": BEST_RATES["mllib"], "epochs": 3, "partitions": partitions}
        _, model = bench.run_peer("mllib", reuse=True, master=SEPARATE_EXECUTORS, **settings)
        yield {
            "model": "skipgram hierarchical",
            "merge": "MLlib",
            "partitions": partitions,
            "rounds": 3,
        } | bench.score(model)


def one_tenth(bench: Bench):
    trials = [(*model, "curvature", n) for n in (1, 8, 32) for model in MODELS]
    yield from _ours(bench, bench.part("tenth", 0.1), trials)


def _ours(bench, tokens, trials, seed=1):
    with spark_session(trains=True) as spark:
        frame = spark.read.text(str(tokens))
        for architecture, objective, merge, partitions in trials:
            settings = w2v_spark.Settings(
                **REFERENCE,
                architecture=architecture,
                objective=objective,
                merge=merge,
                partitions=partitions,
                seed=seed,
            )
            model = w2v_spark.train(frame, settings, progress=False)
            yield {
                "model": f"{architecture} {objective}",
                "merge": merge,
                "partitions": partitions,
                "rounds": model.manifest["plan"]["rounds"],
            } | bench.score(model)
