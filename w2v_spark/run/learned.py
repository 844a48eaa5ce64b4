"""What a model has learned from, so that no data counts twice."""

import hashlib
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Ints
from w2v_spark.core.digests import ALL_KEYS, MOST_NAMED, Digests
from w2v_spark.core.text.buffers import strings, to_arrow, to_numpy
from w2v_spark.core.vocabulary import Vocabulary
from w2v_spark.errors import UserError
from w2v_spark.model import Model

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

# Inputs that share only some of their sentences overlap if they share this much more than chance.
_OVERLAPPING_SHARE = 0.35
# Where ids start again each day, fewer of the equal ids than this have equal items.
_BEYOND_CHANCE = 0.5
# An amended basket trains as a new one, if at least this share of the known ids are unchanged.
_FEW_AMENDED = 0.9
# Fewer sentences than this may well all come again by chance.
_LEAST_SENTENCES = 8
# An entry of the manifest's `updates.applied` is a digest of so many of the commonest words.
_TELLING_WORDS = 1000


class AlreadyLearned(Exception):
    """The model has learned all of the input, so there is nothing to train."""


@dataclass(frozen=True, eq=False)
class Learned:
    """The digests of each run that made a model, the oldest first."""

    runs: tuple[Digests, ...] = ()
    # Runs that left only a digest of their word counts.
    applied: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model | None) -> "Learned":
        if model is None:
            return cls()
        applied = tuple(model.record.updates.applied)
        if (listed := model.tables.get("learned_runs")) is None:
            return cls(applied=applied)
        keys, values = (to_numpy(model.tables["learned"][name]) for name in ("key", "value"))
        runs, start = [], 0
        for run in listed.to_pylist():
            rows = slice(start, start := start + run["rows"])
            runs.append(Digests(run["kind"], keys[rows], values[rows], run["limit"], run["total"]))
        return cls(tuple(runs), applied)

    @classmethod
    def to_avoid(cls, base: Model | None, settings: "Settings") -> "Learned":
        """The digests of the data that a run must not learn a second time."""
        return cls() if settings.learn_again else cls.of(base)

    def to_tables(self) -> dict[str, pa.Table]:
        if not self.runs:
            return {}
        numbers = np.array([(len(run), run.limit, run.total) for run in self.runs], np.int64)
        listed = [strings(run.kind for run in self.runs), *map(to_arrow, numbers.T)]
        keys = to_arrow(np.concatenate([run.keys for run in self.runs]))
        values = to_arrow(np.concatenate([run.values for run in self.runs]))
        return {
            "learned_runs": pa.Table.from_arrays(listed, ["kind", "rows", "limit", "total"]),
            "learned": pa.Table.from_arrays([keys, values], ["key", "value"]),
        }

    def with_run(self, today: Digests) -> "Learned":
        """Past `MOST_NAMED` digests in all, the older runs keep only a sample of theirs."""
        runs = [*self.runs, today]
        least = max(1, MOST_NAMED // 8 // len(runs))
        spare = MOST_NAMED - sum(min(len(run), least) for run in runs)
        for place in reversed(range(len(runs))):
            runs[place] = runs[place].thinned(least + max(spare, 0))
            spare -= max(len(runs[place]) - least, 0)
        return Learned(tuple(runs), self.applied)

    def known_baskets(self, today: Digests) -> Ints:
        """The digests of today's baskets that were learned before.

        Raises if only a sample of them is known.
        """
        self._stop_if_same(today)
        shares = {run: _unchanged_share(run, today) for run in self.runs if run.kind == "named"}
        met = [run for run, share in shares.items() if share >= _BEYOND_CHANCE]
        if any(run.is_sample for run in met):
            self._stop_if_sum(today, met)
            raise _overlap("baskets", "The model keeps only a sample of so many")
        known = np.concatenate([np.zeros(0, np.int64), *(run.values for run in met)])
        is_met = np.isin(today.keys, np.concatenate([today.keys[:0], *(run.keys for run in met)]))
        if met and np.isin(today.values[is_met], known).mean() < _FEW_AMENDED:
            raise _overlap("baskets", "Many of their ids have other items now")
        return known

    def check_counted(self, today: Digests, units: str) -> None:
        """Raises unless the sentences, or the baskets without ids, are new data."""
        self._stop_if_same(today)
        met = [run for run in self.runs if run.kind == "counted" and _share_sentences(run, today)]
        if not met:
            return
        self._stop_if_sum(today, met)
        learned = sum(run.values_of(today.keys) for run in met)
        if not today.is_sample and (learned >= today.values).all():
            raise AlreadyLearned
        raise _overlap(units, f"The {units} have no ids")

    def check_whole(self, today: Digests) -> None:
        """Raises if the latest run had the same graph.

        That of an older run may be trained again.
        """
        if self.runs and (self.runs[-1].kind, self.runs[-1].total) == (today.kind, today.total):
            raise AlreadyLearned

    def check_word_counts(self, kept: Vocabulary, rare: Vocabulary) -> None:
        """Raises if a run of `applied` had these very counts."""
        if not self.applied:
            return
        firsts = (part.to_table().slice(0, _TELLING_WORDS) for part in (kept, rare))
        telling = Vocabulary.ranked(pa.concat_tables(firsts), _TELLING_WORDS)
        counted = "\0".join(telling.words.to_pylist()).encode() + telling.counts.tobytes()
        if hashlib.sha256(counted).hexdigest()[:16] in self.applied:
            raise AlreadyLearned

    def _stop_if_same(self, today: Digests) -> None:
        for run in self.runs:
            self._stop_if_sum(today, [run])

    @staticmethod
    def _stop_if_sum(today: Digests, runs: list[Digests]) -> None:
        if len(today) and sum(run.total for run in runs) % ALL_KEYS == today.total:
            raise AlreadyLearned


def _overlap(units: str, why: str) -> UserError:
    return UserError(
        f"The model of --init-from has already learned many of these {units}, which would count "
        f"twice. {why}, so the new ones cannot be picked out. Give only the new data, with "
        "--input or --where, or start from a model that has learned none of it. If the repeats "
        "are meant, add --learn-again."
    )


def _unchanged_share(run: Digests, today: Digests) -> float:
    """Of the baskets whose id and time both have, the share that also have the same items."""
    now = today.values_of(run.keys)
    return float((now == run.values).sum() / max((now != 0).sum(), 1))


def _share_sentences(run: Digests, today: Digests) -> bool:
    """Whether the two inputs hold the same rows, and not only rows that people often write.

    A row that was read twice has the same count in both. By chance, counts of k and k are at
    most (k + 1) / k times as common as the geometric mean of (k + 1, k - 1) and (k - 1, k + 1):
    that follows from Cauchy-Schwarz for Poisson counts, whatever each sentence's rates are.
    """
    run, today = run.below(today.limit), today.below(run.limit)
    in_today, in_run = today.values_of(run.keys), run.values_of(today.keys)
    is_tied = in_today == run.values
    ties, smaller = np.count_nonzero(is_tied), min(len(run), len(today))
    if ties == smaller:
        return bool(run.values[is_tied].sum() >= _LEAST_SENTENCES)
    levels = run.values[is_tied]
    fell = np.sort(run.values[run.values == in_today + 2] - 1)
    rose = np.sort(today.values[today.values == in_run + 2] - 1)
    chance, variance = 0.0, float(ties)
    for level in np.unique(levels).tolist():
        down, up = np.count_nonzero(fell == level), np.count_nonzero(rose == level)
        ratio = (level + 1) / level
        chance += ratio * math.sqrt(down * up)
        variance += ratio**2 * (down + up) / 4 * bool(down and up)
    if ties - chance <= 4 * math.sqrt(variance):
        return False
    is_inside = (in_today >= run.values).all() or (in_run >= today.values).all()
    return bool(is_inside or ties - chance >= _OVERLAPPING_SHARE * smaller)
