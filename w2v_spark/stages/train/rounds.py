"""A round: broadcast the parameters, train the replicas, sum their deltas, merge."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from pyspark import RDD, Broadcast

from w2v_spark.core.arrays import Floats
from w2v_spark.core.merge.deltas import Delta, DeltaSum
from w2v_spark.core.merge.parameters import BLOCK_BYTES, Parameters
from w2v_spark.core.merge.rules import merge_by_curvature, merge_by_mean
from w2v_spark.core.plan.dealing import Block
from w2v_spark.core.plan.footprint import SMALL_MODEL_BYTES
from w2v_spark.core.plan.schedule import Round
from w2v_spark.core.round.state import State
from w2v_spark.core.round.train import train_cell
from w2v_spark.core.sgd.kernels import Loss
from w2v_spark.core.sgd.replica import Replica
from w2v_spark.core.sgd.tables import Tables
from w2v_spark.spark.jvm import exchange, only_partitions, read_uncached, size_property
from w2v_spark.spark.probe import settle_worker

BLOCKS_IN_BROADCAST = 64
# The most that one job returns to the driver, where Spark's own limit is not lower.
RESULT_BYTES = 128 << 20


class Contribution(NamedTuple):
    """A delta to row block number `block`. A replica's loss travels with block 0."""

    block: int
    delta: Delta
    loss: Loss


def run_round(state: State, round_: Round, cells: "RDD[Block]", task: "Broadcast[Tables]") -> State:
    started = time.perf_counter()
    parameters, replicas = state.parameters, len(round_.cells)
    blocks = [(block, parameters.matrix[block]) for block in parameters.blocks()]
    chunks = [
        cells.context.broadcast(blocks[first : first + BLOCKS_IN_BROADCAST])
        for first in range(0, len(blocks), BLOCKS_IN_BROADCAST)
    ]
    try:
        totals = _sum_by_block(_train_replicas(state, round_, cells, task, chunks), parameters)
    finally:
        for chunk in chunks:
            chunk.destroy()

    deltas = [total.delta for total in totals]
    if state.plan.merge == "mean" or replicas == 1:
        merge_by_mean(parameters, deltas, replicas)
    else:
        merge_by_curvature(parameters, deltas, replicas, task.value.form.input_spread)
    state.check_stable(round_)
    record = {
        "round": round_.number,
        "replicas": replicas,
        "tokens": round(round_.tokens),
        "loss": totals[0].loss.mean,
        "learning_rate": round_.rates[0],
        "seconds": round(time.perf_counter() - started, 3),
    }
    return State(state.plan, parameters, [*state.history, record])


def _train_replicas(
    state: State,
    round_: Round,
    cells: "RDD[Block]",
    task: "Broadcast[Tables]",
    chunks: "list[Broadcast[list[tuple[slice, Floats]]]]",
) -> "RDD[tuple[int, Contribution]]":
    plan, shape = state.plan, state.parameters.matrix.shape
    # A large model is read twice rather than kept, so that a worker holds one copy of it.
    is_small = state.parameters.matrix.nbytes <= SMALL_MODEL_BYTES

    def parameters_before() -> Iterator[tuple[slice, Floats]]:
        return chain.from_iterable(c.value if is_small else read_uncached(c) for c in chunks)

    def train(shard: int, blocks: Iterable[Block]) -> Iterator[tuple[int, Contribution]]:
        replica = Replica.blank(*shape)
        for block, before in parameters_before():
            replica.matrix[block] = before
        loss = train_cell(replica, task.value, plan, round_, round_.cells[shard], blocks)
        settle_worker()
        for number, (block, before) in enumerate(parameters_before()):
            yield (
                shard,
                Contribution(number, replica.delta(block, before), Loss() if number else loss),
            )

    return only_partitions(cells, round_.cells).mapPartitionsWithIndex(train)


def _sum_by_block(
    trained: "RDD[tuple[int, Contribution]]", parameters: Parameters
) -> list[Contribution]:
    """Each block's total, added up in the order of the shards, wherever that happens."""
    context, replicas = trained.context, trained.getNumPartitions()
    blocks, dim = parameters.blocks(), parameters.matrix.shape[1]

    def add_up(ordered: Iterable[Contribution]) -> Iterator[Contribution]:
        for number, group in groupby(ordered, attrgetter("block")):
            total, loss = DeltaSum(blocks[number], dim), Loss()
            for contribution in group:
                total.add(contribution.delta)
                loss += contribution.loss
            yield Contribution(number, total.result(), loss)

    limit = size_property(context, "spark.driver.maxResultSize", "1g") or RESULT_BYTES
    blocks_in_job = max(1, min(RESULT_BYTES, limit * 9 // 10) // BLOCK_BYTES)
    if replicas * len(blocks) <= blocks_in_job:
        # So little comes back that a shuffle would cost more than it saves.
        return list(add_up(sorted(trained.values().collect(), key=attrgetter("block"))))

    tasks_in_job = min(context.defaultParallelism, blocks_in_job, len(blocks))
    blocks_in_task = min(blocks_in_job // tasks_in_job, -(-len(blocks) // tasks_in_job))
    tasks = range(-(-len(blocks) // blocks_in_task))

    def address(item: tuple[int, Contribution]) -> tuple[int, int, Contribution]:
        shard, contribution = item
        task, place = divmod(contribution.block, blocks_in_task)
        return task, place * replicas + shard, contribution

    arrived = exchange(trained.map(address), len(tasks))
    totals = []
    for first in tasks[::tasks_in_job]:
        totals += context.runJob(arrived, add_up, list(tasks[first : first + tasks_in_job]))
    arrived.cleanShuffleDependencies()
    return totals
