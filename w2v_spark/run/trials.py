"""A trial run on a sample of the training baskets, which chooses the epochs and the weights."""

import dataclasses
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from w2v_spark.core.arrays import Ints
from w2v_spark.core.plan.choices import choose_learning_rate
from w2v_spark.core.plan.costs import Workload
from w2v_spark.core.ranking import hits, unpack
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.sgd.kernels import load_kernel
from w2v_spark.core.sgd.replica import Replica
from w2v_spark.core.sgd.tables import Prediction, Tables
from w2v_spark.core.sgd.windows import Windows
from w2v_spark.model import Model
from w2v_spark.model.manifest import Manifest
from w2v_spark.model.recommend.baselines import masses_of, rank_by_counting, rank_by_popularity
from w2v_spark.model.recommend.metrics import warn_of_losses
from w2v_spark.model.recommend.trends import HALF_LIFE_SECONDS, as_tables
from w2v_spark.model.recommend.vote_fit import FIT_ITEMS, FIT_PLACES, Fit, Questions, gain
from w2v_spark.model.recommend.votes import Scoring

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

SAMPLE_LINES = 400_000
# With fewer baskets or questions than this, a fit would follow their noise.
LEAST_TO_FIT = 200
EPOCHS = (5, 10, 15, 25, 40, 80)
_MOST_TOKENS, _MOST_ITEMS = 45 * SAMPLE_LINES, 20_000
_VALIDATION_SHARE, _MOST_VALIDATION = 0.15, 3000
# The questions, and the items in all their queries, that a fit can afford to ask many times.
_MOST_QUESTIONS, _MOST_VOTES = 6000, 180_000
_HIDDEN_IN_ORDER, _HIDDEN_IN_SET = 8, 20
_LONGEST_HISTORY, _MOST_WANTED = 200, 30
# Gains within this share of each other are level.
_LEVEL = 0.005


class Sampled(NamedTuple):
    key: str
    items: list[str]
    seconds: float | None
    customer: str | None


@dataclass(frozen=True)
class Weights:
    baskets: Scoring
    histories: Scoring | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """A sample's baskets: those that the trial trains on, and those that judge it."""

    settings: "Settings"
    training: list[Sampled]
    validation: list[Sampled]

    @classmethod
    def of(cls, shuffled: list[Sampled], settings: "Settings") -> "Trial":
        """With times, the latest baskets validate, as the model will be asked about later ones."""
        count = min(_MOST_VALIDATION, int(_VALIDATION_SHARE * len(shuffled)))
        order = (
            sorted(shuffled, key=lambda b: b.seconds or 0) if _is_forecast(settings) else shuffled
        )
        held = {basket.key for basket in order[len(order) - count :]}
        validation = [basket for basket in shuffled if basket.key in held]
        return cls(settings, [basket for basket in shuffled if basket.key not in held], validation)

    def run(self, form: Prediction) -> tuple[int, Weights] | None:
        """The best epochs for the sample, and the weights there. None if it cannot tell."""
        counted = Counter(item for basket in self.training for item in basket.items)
        most = min(_MOST_ITEMS, self.settings.max_vocab or _MOST_ITEMS)
        words = [item for item, n in counted.most_common(most) if n >= self.settings.min_count]
        if (questions := self._basket_questions(words)) is None:
            return None
        ids = {word: row for row, word in enumerate(words)}
        known = [[ids[item] for item in basket.items if item in ids] for basket in self.training]
        baskets = Sentences.from_lists(known)
        scoring, best, chosen = Scoring(popularity=self.settings.popularity), 0.0, None
        for epochs, model in self._models(words, baskets, form):
            scoring, places = Fit(model, questions).best(scoring, self._fixed(model))
            log.info("Trial at %d epochs: hit rate %.3f", epochs, np.mean(places < FIT_PLACES))
            best = max(best, gain(places))
            # Where the score is level, more epochs still sharpen the neighbours.
            if gain(places) >= (1 - _LEVEL) * best:
                chosen = epochs, model, scoring, places
            elif gain(places) < (1 - 4 * _LEVEL) * best:
                break
        if chosen is None:
            return None
        epochs, model, scoring, places = chosen
        if not self.settings.holds_out:
            self._compare(baskets, questions, places)
        return epochs, Weights(scoring, self._fit_histories(model, scoring))

    def refit(self, model: Model, weights: Weights) -> Weights:
        """The weights for the run's model. The validation baskets are a tiny part of its data."""
        if (questions := self._basket_questions(model.words)) is None:
            return weights
        # Its recent sales include the validation's days, which would flatter the trend.
        scoring, _ = Fit(model, questions).best(weights.baskets, {"trend", *self._fixed(model)})
        return Weights(scoring, weights.histories)

    def _fixed(self, model: Model) -> set[str]:
        is_fixed = {
            "popularity": "popularity" in self.settings.model_fields_set,
            "decay": not is_ordered(self.settings),
            "trend": not (_is_forecast(self.settings) and "recent" in model.tables),
        }
        return {name for name, fixed in is_fixed.items() if fixed}

    def _models(
        self, words: list[str], baskets: Sentences, form: Prediction
    ) -> Iterator[tuple[int, Model]]:
        """The model after each number of epochs. It trains on, with the rate falling anew."""
        settings, size = self.settings, len(words)
        counts, random = np.bincount(baskets.ids), np.random.default_rng(settings.seed)
        affordable = max(1, _MOST_TOKENS // len(baskets.ids))
        stops = [epochs for epochs in EPOCHS if epochs <= affordable]
        if "epochs" in settings.model_fields_set:
            stops = [min(settings.epochs, affordable)]
        replica, tables = Replica.blank(2 * size, settings.dim), Tables.of(form, counts)
        replica.matrix[:size] = random.uniform(-1, 1, (size, settings.dim)) / settings.dim
        work = Workload(form, counts, settings.dim)
        rate = settings.learning_rate or choose_learning_rate(work, 1, baskets=True)
        kernel = load_kernel(
            "numba" if settings.kernel != "numpy" and find_spec("numba") else "numpy"
        )
        extras = {}
        if settings.is_timed:
            seconds = np.array([basket.seconds for basket in self.training])
            recency = 0.5 ** ((seconds.max() - seconds) / HALF_LIFE_SECONDS)
            extras = as_tables(
                np.bincount(baskets.ids, recency.repeat(baskets.lengths)).astype(float)
            )
        for done, stop in pairwise([0, *stops]):
            for rates in pairwise(np.linspace(rate, 0, stop - done + 1).tolist()):
                windows = Windows.draw(baskets, tables, random)
                kernel(replica, tables, windows, rates, int(random.integers(2**62)))
            # The run itself reports a rate that diverges.
            if not np.abs(replica.matrix).max() < 1000:
                return
            inputs, outputs = np.split(replica.matrix.copy(), 2)
            yield (
                stop,
                Model(
                    words=words,
                    counts=counts,
                    vectors=inputs,
                    output_vectors=outputs,
                    tables=extras,
                    manifest=Manifest(settings=dataclasses.asdict(form)).to_json(),
                ),
            )

    def _basket_questions(self, words: list[str]) -> Questions | None:
        """Each basket hides several items in turn: its last ones or, in a set, any."""
        ids, random = _first_ids(words), np.random.default_rng(self.settings.seed)
        ordered, count = is_ordered(self.settings), max(1, len(self.validation))
        turns = min(_HIDDEN_IN_ORDER if ordered else _HIDDEN_IN_SET, _MOST_QUESTIONS // count)
        longest = _MOST_VOTES // (turns * count)
        queries, hidden = [], []
        for basket in self.validation:
            known = [ids[item] for item in dict.fromkeys(basket.items) if item in ids]
            if not ordered:
                random.shuffle(known)
            for place in range(max(0, len(known) - turns), len(known)):
                rest = known[:place] + ([] if ordered else known[place + 1 :])
                if rest:
                    queries.append(rest[-longest:])
                    hidden.append([known[place]])
        if len(queries) < LEAST_TO_FIT:
            return None
        return Questions(Sentences.from_lists(queries), Sentences.from_lists(hidden))

    def _fit_histories(self, model: Model, scoring: Scoring) -> Scoring | None:
        """Customers' earlier orders ask for the items that are new to them in the latest ones."""
        if not (self.settings.customer_column and _is_forecast(self.settings)):
            return None
        ids, random = _first_ids(model.words), np.random.default_rng(self.settings.seed)
        orders: dict[str | None, list[list[int]]] = defaultdict(list)
        later: dict[str | None, set[int]] = defaultdict(set)
        for basket in sorted(self.training, key=lambda basket: basket.seconds or 0):
            orders[basket.customer].append([ids[item] for item in basket.items if item in ids])
        for basket in self.validation:
            later[basket.customer].update(ids[item] for item in basket.items if item in ids)
        later.pop(None, None)
        queries, wanted, ages = [], [], list[int]()
        for customer, bought in later.items():
            history = orders[customer]
            lines = [(item, len(history) - n) for n, order in enumerate(history) for item in order]
            if lines and (new := sorted(bought.difference(*history))):
                items, their_ages = zip(*lines[-_LONGEST_HISTORY:], strict=True)
                queries.append(items)
                ages += their_ages
                wanted.append(random.permutation(new)[:_MOST_WANTED].tolist())
        if len(queries) < LEAST_TO_FIT:
            return None
        asked = Questions(
            Sentences.from_lists(queries), Sentences.from_lists(wanted), np.array(ages)
        )
        return Fit(model, asked).best(scoring.for_histories(), self._fixed(model) - {"decay"})[0]

    def _compare(self, baskets: Sentences, questions: Questions, places: Ints) -> None:
        """A run with no holdout hears of a better baseline from the validation baskets."""
        counts, queries = np.bincount(baskets.ids), questions.queries
        candidates = np.arange(min(FIT_ITEMS, len(counts)))
        masses, ordered = masses_of(baskets, len(counts)), is_ordered(self.settings)
        counted = rank_by_counting(baskets, queries, masses, candidates, FIT_PLACES, ordered)
        lists = {name: unpack(keys)[0] for name, keys in counted.items()}
        lists["popularity"] = rank_by_popularity(counts, queries, FIT_PLACES)
        found = {name: hits(ranked, questions.wanted.ids) for name, ranked in lists.items()}
        warn_of_losses({"model": (places < FIT_PLACES) * 1.0} | found, "validation hit rate")


def is_ordered(settings: "Settings") -> bool:
    """Whether a basket's order means something, even if training shuffles it."""
    return bool(settings.order_column) or not settings.unordered


def _is_forecast(settings: "Settings") -> bool:
    return settings.is_timed and not settings.holdout


def _first_ids(words: list[str]) -> dict[str, int]:
    return {word: row for row, word in enumerate(words[:FIT_ITEMS])}
