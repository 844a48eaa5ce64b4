"""The choices behind the settings left automatic. docs/training.md gives the reasons."""

import math

from w2v_spark.core.arrays import Ints
from w2v_spark.core.plan.schedule import BLOCK_TOKENS
from w2v_spark.core.sgd.tables import Prediction, keep_probabilities

# Fewer tokens than this in a run do not repay another replica's traffic.
TOKENS_FOR_A_REPLICA = 8_000_000
LEAST_WARMUP, WARMUP_A_DOUBLING, MOST_WARMUP = 2_500_000, 1_500_000, 50_000_000
# A replica merges, and the run can be checkpointed, at least this often.
MOST_TOKENS_IN_A_TASK = 100_000_000
LEARNING_RATES = {("skipgram", "hierarchical"): 0.025, ("cbow", "negative"): 0.08}
BASKET_RATES = {("skipgram", "negative"): 0.1}
# At those rates, this many terms of one position may fall on the same pair of rows.
MOST_CROWDING = 4


def choose_partitions(run_tokens: int, task_slots: int) -> int:
    return max(1, min(task_slots, run_tokens // TOKENS_FOR_A_REPLICA))


def choose_warmup(run_tokens: int, partitions: int) -> int:
    """Replicas agree only once the space has formed, and more of them need it better formed."""
    for_partitions = min(WARMUP_A_DOUBLING * math.log2(partitions), 0.15 * run_tokens)
    return int(min(max(0.02 * run_tokens, for_partitions, LEAST_WARMUP), MOST_WARMUP))


def choose_rounds(tokens: int, epochs: int, partitions: int, form: Prediction) -> int:
    """Enough merges to keep one replica's quality; each has a fixed cost."""
    if partitions == 1:
        rounds = min(epochs, 5)
    elif tokens < 5_000_000:
        rounds = 32
    else:
        rounds = round(
            min(24, 4 + 4 * math.log2(partitions)) * (1.25 if form.architecture == "cbow" else 1)
        )
    rounds = max(rounds, tokens * epochs // (partitions * MOST_TOKENS_IN_A_TASK))
    if rounds < epochs and tokens <= partitions * BLOCK_TOKENS:
        return rounds
    return -(-rounds // epochs) * epochs


def choose_learning_rate(form: Prediction, counts: Ints, new_share: float, baskets: bool) -> float:
    """`new_share` is below 1 in an update, which must not undo what much more data has taught."""
    rates = LEARNING_RATES | (BASKET_RATES if baskets and new_share == 1 else {})
    rate = rates.get((form.architecture, form.objective), 0.05)
    rate /= max(1, _crowding(form, counts[counts > 0]) / MOST_CROWDING)
    return round(rate * max(math.sqrt(new_share), 0.2), 6)


def _crowding(form: Prediction, counts: Ints) -> float:
    """A position's steps are added up, so in a tiny vocabulary they pile onto a few rows."""
    kept = counts * keep_probabilities(counts, form.sample, form.sample_formula).astype(float)
    same_word = float(((kept / kept.sum()) ** 2).sum())
    context = 2 * form.window if form.fixed_window else form.window + 1
    outputs = form.negative + 1 if form.objective in ("negative", "nce") else 1
    return same_word * context * outputs
