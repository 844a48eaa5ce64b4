"""What each round trains on, and at what rate. It follows from the plan alone."""

from collections.abc import Iterator
from dataclasses import dataclass

# The rate falls linearly to this share of its first value.
LAST_RATE_SHARE = 1e-4
# A block is what a task holds of the corpus at a time. Very large corpora get larger blocks,
# since the shuffle that makes them moves a piece for every pair of blocks.
BLOCK_TOKENS = 1 << 20
MOST_BLOCKS = 4096


def blocks_for(tokens: int) -> int:
    return min(-(-tokens // BLOCK_TOKENS), MOST_BLOCKS)


@dataclass(frozen=True)
class Round:
    """A replica for each of `cells` makes `passes` over that cell's blocks.

    The warm-up trains on the head of every block. A `partial` round is the one that follows it
    up: its first pass leaves the head out. The warm-up's own partial pass is its last.
    """

    number: int
    cells: range
    passes: int
    partial: bool
    is_warmup: bool
    tokens: float
    rates: tuple[float, float]


@dataclass(frozen=True)
class Plan:
    """A run with nothing left automatic. `tokens` is one epoch's, before subsampling.

    The corpus lies in cells: `slices` times `partitions` of them, then one for the warm-up.
    """

    tokens: int
    epochs: int
    partitions: int
    rounds: int
    warmup_tokens: int
    learning_rate: float
    seed: int = 1
    kernel: str = "numba"
    merge: str = "curvature"
    threads: int = 1

    @property
    def warmup_epochs(self) -> int:
        return self.warmup_tokens // self.tokens

    @property
    def head_share(self) -> float:
        """The share of an epoch that the warm-up takes beyond its whole epochs."""
        return self.warmup_tokens % self.tokens / self.tokens

    @property
    def slices(self) -> int:
        return -(-self.rounds // (self.epochs - self.warmup_epochs))

    @property
    def cells(self) -> int:
        return self.slices * self.partitions

    @property
    def blocks_in_cell(self) -> int:
        return -(-blocks_for(self.tokens) // self.cells)

    @property
    def warmup_share(self) -> float:
        """The share of the corpus that the warm-up's cell holds a copy of."""
        return min(1, self.warmup_tokens / self.tokens)

    @property
    def blocks_in_warmup(self) -> int:
        return blocks_for(min(self.warmup_tokens, self.tokens))

    def rate_after(self, tokens: float) -> float:
        done = min(1, tokens / (self.tokens * self.epochs))
        return self.learning_rate * (1 - done * (1 - LAST_RATE_SHARE))

    def schedule(self) -> Iterator[Round]:
        """The warm-up as round 0, if any, then the rounds. Each token trains `epochs` times."""
        done = float(self.warmup_tokens)
        if done:
            partial = self.head_share > 0
            cell, rates = (
                range(self.cells, self.cells + 1),
                (self.learning_rate, self.rate_after(done)),
            )
            yield Round(0, cell, self.warmup_epochs + partial, partial, True, done, rates)
        epochs = self.epochs - self.warmup_epochs
        for index in range(self.rounds):
            # Rounds take the slices in turn, and a slice's epochs are spread over its visits.
            visit, which = divmod(index, self.slices)
            visits = len(range(which, self.rounds, self.slices))
            passes = (visit + 1) * epochs // visits - visit * epochs // visits
            partial = visit == 0 and self.head_share > 0
            tokens = (passes - partial * self.head_share) * self.tokens / self.slices
            cells = range(which * self.partitions, (which + 1) * self.partitions)
            rates = self.rate_after(done), self.rate_after(done + tokens)
            yield Round(index + 1, cells, passes, partial, False, tokens, rates)
            done += tokens
