"""The choices behind the settings left automatic. docs/training.md gives the reasons."""

import math

from w2v_spark.core.schedule import BLOCK_TOKENS
from w2v_spark.core.task import Form

# Fewer tokens than this in a run do not repay another replica's traffic.
TOKENS_FOR_A_REPLICA = 8_000_000
WARMUP_SHARE, LEAST_WARMUP, MOST_WARMUP = 0.02, 2_000_000, 50_000_000
# A replica merges, and the run can be checkpointed, at least this often.
MOST_TOKENS_IN_A_TASK = 100_000_000


def choose_partitions(run_tokens: int, task_slots: int) -> int:
    return max(1, min(task_slots, run_tokens // TOKENS_FOR_A_REPLICA))


def choose_warmup(run_tokens: int) -> int:
    return min(max(int(WARMUP_SHARE * run_tokens), LEAST_WARMUP), MOST_WARMUP)


def choose_rounds(tokens: int, epochs: int, partitions: int) -> int:
    """Enough merges to keep one replica's quality; each has a fixed cost."""
    if partitions == 1:
        rounds = min(epochs, 5)
    elif tokens < 5_000_000:
        rounds = 24
    else:
        rounds = min(24, round(4 + 4 * math.log2(partitions)))
    rounds = max(rounds, tokens * epochs // (partitions * MOST_TOKENS_IN_A_TASK))
    if rounds < epochs and tokens <= partitions * BLOCK_TOKENS:
        return rounds
    return -(-rounds // epochs) * epochs


def choose_learning_rate(form: Form, new_share: float) -> float:
    """`new_share` is below 1 in an update, which must not undo what much more data has taught."""
    rate = 0.025 if (form.architecture, form.objective) == ("skipgram", "hierarchical") else 0.05
    return round(rate * max(math.sqrt(new_share), 0.2), 6)
