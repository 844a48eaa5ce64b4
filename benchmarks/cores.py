"""How busy each core is over the reference run, as a table and as cores.png."""

import threading
import time

import numpy as np
import psutil
from matplotlib.figure import Figure

from benchmarks.speed import EPOCHS
from benchmarks.trials import Bench

STEP_SECONDS = 0.25


def reference_run(bench: Bench):
    bench.warm_caches()
    times, uses, ended = [], [], threading.Event()

    def watch():
        while not ended.is_set():
            uses.append(psutil.cpu_percent(STEP_SECONDS, percpu=True))
            times.append(time.perf_counter())

    (watcher := threading.Thread(target=watch)).start()
    try:
        bench.run_ours(epochs=EPOCHS)
    finally:
        ended.set()
        watcher.join()
    figure = Figure(figsize=(7, 2.5), layout="constrained")
    axes = figure.subplots()
    axes.stackplot(np.subtract(times, times[0]), np.transpose(uses) / 100)
    axes.set(xlabel="seconds", ylabel="busy cores", title="A colour for each core")
    figure.savefig(bench.work / "cores.png", dpi=110)
    for core, busy in enumerate(np.mean(uses, axis=0)):
        yield {"core": core, "busy_percent": busy}
