"""The bytes that a round passes through Spark, and those of them that cross the network."""

from dataclasses import dataclass

# The driver takes the deltas as they are while they have at most this share of the model's bytes.
MOST_UNSUMMED_SHARE = 0.5
GIGABIT = 1e9 / 8


@dataclass(frozen=True)
class Traffic:
    """`sent` and `returned` are the rows and the deltas of all of a round's cells together.

    `totals` is what the deltas come to when they are summed by row, and `model` all the rows.
    """

    sent: float
    returned: float
    totals: float
    model: float
    broadcast: float
    on_driver: bool

    @property
    def to_driver(self) -> float:
        if not self.on_driver:
            return 0
        return self.totals if self._is_summed else self.returned

    @property
    def shuffled(self) -> float:
        """The executors' blocks go through the shuffle too, to meet their deltas."""
        if self.on_driver:
            return self.returned if self._is_summed else 0
        return self.sent + self.returned + self.model

    def on_the_wire(self, machines: int) -> float:
        """With the driver on a machine of its own. A shuffle keeps a share on each machine."""
        copies = machines if self.on_driver else 0
        return copies * self.broadcast + self.to_driver + self._crossing * (1 - 1 / machines)

    def link_seconds(self, machines: int, bytes_a_second: float) -> float:
        """The busiest link's time in each step. Executors pass a broadcast on to one another."""
        from_driver = self.broadcast * min(machines, 2) if self.on_driver else 0
        between = self._crossing * (1 - 1 / machines) / machines
        return (from_driver + between + self.to_driver) / bytes_a_second

    @property
    def _crossing(self) -> float:
        """Spark runs a block's merge where the block already is, so blocks stay off the wire."""
        return self.shuffled - (0 if self.on_driver else self.model)

    @property
    def _is_summed(self) -> bool:
        return self.returned > MOST_UNSUMMED_SHARE * self.model
