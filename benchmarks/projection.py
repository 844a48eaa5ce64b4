"""What the planner's measured costs imply for clusters that have not been run."""

import numpy as np

from w2v_spark.core.plan.choices import Wishes, choose_plan
from w2v_spark.core.plan.costs import Forecast, Site, Workload
from w2v_spark.core.plan.footprint import Footprint
from w2v_spark.core.plan.schedule import Plan
from w2v_spark.core.sgd.tables import Prediction

CORES, EPOCHS = 8, 5
# Assumed: each executor reaches the work folder at 10 Gbit/s.
BYTES_A_SECOND = 1.25e9
# Seconds, from the section `costs`: for a task to read, count and encode a token; for the driver
# to rank and index a word; and to write a byte of the model as Parquet.
READ_TOKEN, DRIVER_WORD, PUBLISHED_BYTE = 0.3e-6, 0.8e-6, 4e-9
# Tokens, words, dimensions and executors.
JOBS = [(10**10, 2 * 10**6, 300, n) for n in (8, 64, 256)] + [(10**10, 10**8, 100, 256)]


def clusters(_):
    for tokens, words, dim, executors in JOBS:
        weights = 1 / np.arange(1, words + 1, dtype=np.float32)
        counts = np.ceil(weights * (tokens / weights.sum(dtype=float))).astype(np.int64)
        work, site = Workload(Prediction(sample=1e-3), counts, dim), Site(executors, False, True)
        draft = Plan(work.tokens, EPOCHS, 1, 1, 0, 0.05, threads=CORES)
        plan = choose_plan(work, draft, Wishes(partitions=executors), executors)
        forecast = Forecast.of(plan, work, site)

        def over_the_network(cell_tokens, share_of_executors, work=work, executors=executors):
            # Two bytes a number and one, each written and read; the blocks read twice and written.
            cell = 3 * work.rows_in(cell_tokens) * work.dim * (1 + share_of_executors)
            return (cell + 3 * work.layout.nbytes / executors) / BYTES_A_SECOND

        network = plan.rounds * over_the_network(plan.cell_tokens, 1)
        network += plan.warmup_cells * over_the_network(plan.warmup_cell_tokens, 1 / executors)
        shared_work = tokens * READ_TOKEN + work.layout.nbytes * PUBLISHED_BYTE
        seconds = {
            "sgd": forecast.sgd,
            "moving_and_merging": forecast.total - forecast.sgd,
            "network": network,
            "reading_and_publishing": shared_work / executors + words * DRIVER_WORD,
        }
        yield (
            {"words": words, "dim": dim, "executors": executors, "rounds": plan.rounds}
            | seconds
            | {"minutes": sum(seconds.values()) / 60}
            | {"task_mb": Footprint.of(plan, work, site).worker / 1e6}
            | {"driver_mb": Footprint.of(plan, work, site).driver / 1e6}
        )
