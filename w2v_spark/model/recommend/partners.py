"""The table of partners: for each item, the others that it speaks for, and how strongly.

Each column is a signal, in units of the usual item's strongest partner by that signal. So weights
that were fitted on a sample suit all the data, and go on suiting it as it grows.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.sentences import Sentences
from w2v_spark.model.contents import INFERRED_TABLE, Contents
from w2v_spark.model.recommend import counts as counting
from w2v_spark.model.recommend.pairs import Pairs
from w2v_spark.model.recommend.ridge import Ridge
from w2v_spark.model.recommend.votes import Scoring, Votes

TABLE = "partners"
# Each item's partners, unless the whole table would then have more rows than the next.
WIDTH, MOST_ROWS = 200, 10_000_000
# As shares of an item's width: its counts that are kept, its predictors, and its votes.
COUNTED_SHARE, _PREDICTING_SHARE, _VOTED_SHARE = 1.5, 0.64, 0.5
# Votes go to this many best sellers, so that their cost grows with the catalogue, not its square.
_MOST_VOTED = 50_000
# Wide votes: the counts already know the likeliest partners.
_VOTING = Scoring(sharpness=0.5, popularity=0.8, likeness=4.0)
_BLOCK_ITEMS, _MERGED_ITEMS = 256, 4096
_LEAST_WIDTH = 5
# In choosing the rows to keep, against the other signals, as in most fits.
_RIDGE_WORTH = 4

_Model = TypeVar("_Model", bound=Contents)


@dataclass(frozen=True, eq=False)
class Partners:
    """Item `i` has the rows from `offsets[i]` to `offsets[i + 1]` of the other arrays."""

    names: list[str]
    offsets: Ints
    ids: Ints
    signals: Floats

    @classmethod
    def of(cls, model: Contents) -> "Partners":
        table = model.tables[TABLE]
        pairs = Pairs.from_table(table)
        if INFERRED_TABLE in model.tables:
            pairs = Pairs.total([pairs, Pairs.from_table(model.tables[INFERRED_TABLE])])
        return cls(table.column_names[2:], pairs.offsets(len(model)), pairs.partners, pairs.values)


def widths_of(counts: Ints, share: float = 1) -> Ints:
    """How many partners each item may have. In a large catalogue, a rare item has fewer."""
    roots = np.sqrt(counts.clip(1))
    factor = float(WIDTH)
    while (widths := (factor * roots).clip(_LEAST_WIDTH, WIDTH)).sum() > MOST_ROWS:
        if widths.max() == _LEAST_WIDTH:
            break
        factor *= 0.9
    shared: Ints = np.ceil(share * widths).astype(np.int64)
    return shared


@dataclass(frozen=True, eq=False)
class Builder:
    """`block` does the costly work for a few items, anywhere, and `table` joins all the blocks."""

    ridge: Ridge
    votes: Votes
    widths: Ints

    @classmethod
    def of(cls, model: Contents, counts: Pairs) -> "Builder":
        masses = counting.masses_of(counts, len(model))
        predicting = widths_of(model.counts, _PREDICTING_SHARE)
        closest = counting.strongest(counting.both_ways(counts), masses, predicting)
        ridge = Ridge(counts, closest[closest.items != closest.partners], masses)
        return cls(ridge, Votes.weighted(model, _VOTING), widths_of(model.counts))

    @property
    def starts(self) -> range:
        return range(0, len(self.widths), _BLOCK_ITEMS)

    def block(self, start: int) -> tuple[int, Floats, Pairs]:
        stop = min(start + _BLOCK_ITEMS, len(self.widths))
        items = np.arange(start, stop, dtype=np.int32)
        width = int(np.ceil(_VOTED_SHARE * self.widths[start:stop].max()))
        ids, votes = self.votes.best_among(_MOST_VOTED, items, width)
        voted = Pairs.summed(items.repeat(ids.shape[1]), ids.ravel(), votes.reshape(-1, 1))
        return start, self.ridge.coefficients(start, stop), voted

    def table(self, blocks: Iterable[tuple[int, Floats, Pairs]]) -> pa.Table:
        _, coefficients, voted = zip(*sorted(blocks, key=lambda block: block[0]), strict=True)
        closest, ridge = self.ridge.closest, np.concatenate(coefficients)[:, None]
        counted = counting.normalized(closest, self.ridge.masses)
        parts = [
            # A predictor speaks for the item that it predicts.
            Pairs.summed(closest.partners, closest.items, ridge),
            Pairs.joined(voted),
            closest.with_values(np.hstack([ridge, counted])),
        ]
        names = ["ridge", "vote", "reverse", *counting.COLUMNS[: counted.shape[1]]]
        units = np.concatenate(list(map(_usual_peaks, parts)))
        worth, merged = np.array([_RIDGE_WORTH if name == "ridge" else 1 for name in names]), []
        for start in range(0, len(self.widths), _MERGED_ITEMS):
            pairs = _side_by_side([part.between(start, start + _MERGED_ITEMS) for part in parts])
            pairs = pairs.with_values(pairs.values / units)
            merged.append(pairs.best(np.abs(pairs.values) @ worth, self.widths))
        return Pairs.joined(merged).to_table(names)


def with_partners_of(
    model: _Model, baskets: Sentences, weights: Floats | None, is_ordered: bool
) -> _Model:
    """Count the baskets and build the table in this process. Spark does the same for a run."""
    rows = counting.both_ways(Pairs.total(counting.count_pairs(baskets, weights, is_ordered)))
    kept = counting.strongest(rows, model.counts, widths_of(model.counts, COUNTED_SHARE))
    builder = Builder.of(model, counts := counting.one_way(kept))
    table = builder.table(map(builder.block, builder.starts))
    return model.with_changes(tables=model.tables | counting.to_tables(counts) | {TABLE: table})


def _usual_peaks(pairs: Pairs) -> Floats:
    """For each signal, the median of the items' highest values. Items without it are left out."""
    firsts = np.flatnonzero(np.diff(pairs.items, prepend=-1))
    peaks = np.maximum.reduceat(pairs.values, firsts).T
    return np.array([np.median(own[own > 0]) if (own > 0).any() else 1 for own in peaks], "f4")


def _side_by_side(parts: list[Pairs]) -> Pairs:
    """One table with the columns of all, and zeros where a part lacks a pair."""
    ends = np.cumsum([part.values.shape[1] for part in parts])
    return Pairs.total(
        part.with_values(
            np.pad(part.values, [(0, 0), (end - part.values.shape[1], ends[-1] - end)])
        )
        for part, end in zip(parts, ends, strict=True)
    )
