"""One replica's share of a round: its cell's blocks, one at a time, through the kernel."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from w2v_spark.core.plan.dealing import Block
from w2v_spark.core.plan.schedule import Plan, Round
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.sgd.kernels import Loss, load_kernel
from w2v_spark.core.sgd.replica import Replica
from w2v_spark.core.sgd.tables import Tables
from w2v_spark.core.sgd.windows import Windows

# A batch's subsampling and windows are drawn at once, and should stay in the CPU's cache.
BATCH_TOKENS = 1 << 16

Rates = tuple[float, float]


def train_cell(
    replica: Replica, tables: Tables, plan: Plan, round_: Round, cell: int, blocks: Iterable[Block]
) -> Loss:
    kernel = load_kernel(plan.kernel)

    def train_batch(batch: Sentences, rates: Rates, random: np.random.Generator) -> Loss:
        windows = Windows.draw(batch, tables, random)
        return kernel(replica, tables, windows, rates, int(random.integers(2**62)))

    count = plan.blocks_in_warmup if round_.is_warmup else plan.blocks_in_cell
    loss = Loss()
    with ThreadPoolExecutor(plan.threads) as threads:
        each = threads.map if plan.threads > 1 else map
        for block in blocks:
            batches = [
                part for text in _passes(block, round_) for part in text.batches(BATCH_TOKENS)
            ]
            if not batches:
                continue
            done = np.cumsum([0, *(len(batch.ids) for batch in batches)])
            rates = np.interp((block.rank + done / done[-1]) / count, (0, 1), round_.rates)
            random = np.random.default_rng([plan.seed, round_.number, cell, block.rank])
            spans = zip(rates[:-1].tolist(), rates[1:].tolist(), strict=True)
            loss = sum(each(train_batch, batches, spans, random.spawn(len(batches))), loss)
    return loss


def _passes(block: Block, round_: Round) -> Iterator[Sentences]:
    whole = block.sentences
    if round_.partial and not round_.is_warmup:
        yield whole.between(block.head, len(whole))
    yield from [whole] * (round_.passes - round_.partial)
    if round_.partial and round_.is_warmup:
        yield whole.between(0, block.head)
