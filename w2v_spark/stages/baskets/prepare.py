"""The baskets of a run: what they choose before training, and what the model keeps of them."""

import dataclasses
import logging
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.core.digests import Digests
from w2v_spark.model import Model
from w2v_spark.model.recommend.metrics import score_lines
from w2v_spark.model.recommend.votes import Scoring
from w2v_spark.run.learned import Learned
from w2v_spark.run.trials import EPOCHS, LEAST_TO_FIT, SAMPLE_LINES, Sampled, Trial, Weights
from w2v_spark.spark.descriptions import describe
from w2v_spark.stages.baskets.holdout import check_size, fits, hit_rate_change, score_holdout
from w2v_spark.stages.baskets.items import find_descriptions, item_table
from w2v_spark.stages.baskets.recent import with_recent_sales
from w2v_spark.stages.baskets.split import Split, by_hash
from w2v_spark.stages.train.plan import form_of

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# A trial on less than this share is too unlike the run, whose own model then gets a second fit.
_TELLING_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Baskets:
    """They are read from Spark's cache until `release`. `settings` has the chosen epochs."""

    settings: "Settings"
    _split: Split
    _descriptions: DataFrame | None
    _base: Model | None
    _weights: Weights
    _digests: Digests
    # The trial, if its weights are only a first guess.
    _refitting: Trial | None = None

    @property
    def frame(self) -> DataFrame:
        """The baskets to train on, as one column of arrays."""
        return self._split.training.select("items")

    def new_digests(self, sentences: Digests) -> Digests:
        return self._digests

    def finish(self, model: Model, previous: Model | None) -> Model:
        """The model with its items' descriptions, its weights, and its scores on the holdout."""
        settings, weights = self.settings, self._weights
        spark = self.frame.sparkSession
        describe(spark, "name the items and count recent sales")
        if self._descriptions is not None:
            items = item_table(self._descriptions, model, keep_unknown=bool(settings.new_items))
            model = model.with_changes(items=items)
        model = with_recent_sales(model, self._split.training, settings.is_timed, self._base)
        if self._refitting and fits(len(model), model.dim):
            weights = self._refitting.refit(model, weights)
        found: dict[str, Any] = {"corpus": model.record.corpus | self._split.figures}
        for name, scoring in (("scoring", weights.baskets), ("history_scoring", weights.histories)):
            if scoring and settings.objective != "hierarchical":
                found[name] = dataclasses.asdict(scoring)
                shown = ", ".join(f"{weight} {value:g}" for weight, value in found[name].items())
                log.info("%s: %s", name.replace("_", " ").capitalize(), shown)
        model = model.with_record(**found)
        if not settings.holds_out:
            return model
        describe(spark, "score the held-out baskets")
        found = score_holdout(model, self._split, self._split, settings)
        for line in score_lines(found):
            log.info("%s", line)
        if previous and settings.max_score_drop is not None:
            found["hit_rate_change"] = hit_rate_change(
                model, previous.as_trained(), self._split, settings
            )
        return model.with_record(**found)

    def release(self) -> None:
        self._split.release()

    def fingerprint(self) -> str:
        """Changes with the items' descriptions, and not with the order of their rows."""
        if self._descriptions is None:
            return ""
        describe(self.frame.sparkSession, "digest the items' descriptions")
        hashes = sql.xxhash64(sql.to_json(sql.struct("*"))).cast("decimal(38)")
        return str(self._descriptions.agg(sql.sum(hashes)).collect()[0][0])


def prepare_baskets(frame: DataFrame, settings: "Settings", base: Model | None = None) -> Baskets:
    describe(frame.sparkSession, "group the order lines")
    descriptions = find_descriptions(frame, settings)
    split = Split.of(frame, settings)
    try:
        digests, learned = split.digests(settings), Learned.to_avoid(base, settings)
        if digests.kind == "counted":
            learned.check_counted(digests, "baskets")
        elif len(known := learned.known_baskets(digests)):
            digests = digests.take(~np.isin(digests.values, known))
            whole, split = split, split.without(known, settings)
            whole.release()
        if settings.holds_out:
            _check_catalogue(split, settings, base)
        unfit = Weights(Scoring(popularity=settings.popularity))
        baskets = Baskets(settings, split, descriptions, base, unfit, digests)
        return _inheriting(baskets, base) if base else _fitted(baskets)
    except BaseException:
        split.release()
        raise


def _inheriting(baskets: Baskets, base: Model) -> Baskets:
    """One day is too little to fit on, so an update keeps its base's choices."""
    settings, record = baskets.settings, base.record
    given = settings.model_dump(include={"popularity"}, exclude_unset=True)
    scoring = dataclasses.replace(Scoring.recorded(base.record), **given)
    histories = Scoring(**stored | given) if (stored := record.history_scoring) else None
    if record.scoring:
        settings = _with_epochs(settings, record.settings["epochs"])
    return dataclasses.replace(baskets, settings=settings, _weights=Weights(scoring, histories))


def _fitted(baskets: Baskets) -> Baskets:
    settings, figures = baskets.settings, baskets._split.figures
    # Hierarchical softmax cannot recommend, and the exact softmax is too slow to run twice.
    if settings.objective not in ("negative", "nce") or figures["training_baskets"] < LEAST_TO_FIT:
        return baskets
    share = min(1, SAMPLE_LINES / figures["training_lines"])
    # A customer's orders are sampled together, and apart from the hash of the holdout.
    is_sampled = by_hash(share, sql.coalesce("customer", "key"), sql.lit("trial"))
    # One customer, such as a shared id for guests, may own most of the baskets.
    most = math.ceil(2 * share * figures["training_baskets"])
    sample = baskets._split.training.where(is_sampled).orderBy(sql.md5("key")).limit(most)
    describe(sample.sparkSession, "sample baskets for the trial")
    trial = Trial.of([Sampled(*row) for row in sample.collect()], settings)
    if (outcome := trial.run(form_of(settings))) is None:
        return baskets
    epochs, weights = outcome
    # More data needs fewer passes, though not in proportion, since it also has more items.
    settings = _with_epochs(settings, max(EPOCHS[0], round(epochs * math.sqrt(share))))
    refitting = trial if share < _TELLING_SHARE else None
    return dataclasses.replace(baskets, settings=settings, _weights=weights, _refitting=refitting)


def _with_epochs(settings: "Settings", epochs: int) -> "Settings":
    is_given = "epochs" in settings.model_fields_set
    return settings if is_given else settings.model_copy(update={"epochs": epochs})


def _check_catalogue(split: Split, settings: "Settings", base: Model | None) -> None:
    """Refuse now a model that would be too big to score. Few lines cannot make one."""
    old = len(base) if base else 0
    most = min(
        split.figures["training_lines"] // max(1, settings.min_count),
        settings.max_vocab or math.inf,
    )
    if not fits(old + int(most), settings.dim):
        counted = split.training.select(sql.explode("items").alias("item")).groupBy("item").count()
        items = counted.where(counted["count"] >= settings.min_count).count()
        check_size(max(old, int(min(items, most))), settings.dim)
