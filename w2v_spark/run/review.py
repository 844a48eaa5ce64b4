"""Between training and publishing: align the model, score it, and hold it to the gates."""

import dataclasses
import logging
from typing import TYPE_CHECKING, Any

from w2v_spark.errors import GateError, UserError
from w2v_spark.model import Model, load
from w2v_spark.model.formats.store import read_manifest
from w2v_spark.model.scores.compare import align, compare
from w2v_spark.model.scores.evaluate import evaluate_file
from w2v_spark.model.scores.questions import read_questions
from w2v_spark.storage import redact

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)


def check_references(settings: "Settings") -> None:
    """Refuse a missing model or a faulty evaluation file now, so that it costs no run."""
    for path in (*settings.evaluate, *settings.min_scores):
        read_questions(path)
    for flag, model in (("--init-from", settings.init_from), ("--previous", settings.previous)):
        if model and read_manifest(model) is None:
            raise UserError(f"There is no whole model at {redact(model)}. Correct or drop {flag}.")


class Review:
    def __init__(self, settings: "Settings", base: Model | None) -> None:
        self._settings = settings
        self._files = list(dict.fromkeys([*settings.evaluate, *settings.min_scores]))
        check_references(settings)
        self.previous = load(settings.previous) if settings.previous else base
        if settings.align and self.previous and self.previous.dim != settings.dim:
            raise UserError(
                f"--align needs equal dimensions, and the previous model has {self.previous.dim}. "
                "Set --dim to that, or leave --align out."
            )

    def check_vocabulary(self, words: int) -> None:
        _enforce([("the vocabulary", words, self._settings.min_vocab)])

    def approve(self, model: Model) -> Model:
        """The model with its scores in the manifest. A missed gate raises `GateError`."""
        settings = self._settings
        found: dict[str, Any] = {}
        gates: list[tuple[str, float | None, float | None]] = []
        if self.previous:
            if settings.align:
                align(model, self.previous)
            found["previous"] = change = compare(model, self.previous)
            drift = "" if change["drift"] is None else f", drift {change['drift']:.3f}"
            log.info(
                "Beside the previous model: neighbour overlap %.3f%s", change["overlap"], drift
            )
            gates.append(("the neighbour overlap", change["overlap"], settings.min_overlap))
        for path in self._files:
            result = evaluate_file(model, path)
            found.setdefault("evaluation", []).append(result)
            score, share = result["score"], result["coverage"]
            log.info("Score on %s: %s, coverage %.0f%%", redact(path), _shown(score), 100 * share)
            gates.append((f"the score on {redact(path)}", score, settings.min_scores.get(path)))
        hit_rate = model.manifest.get("baskets", [{}])[0].get("hit_rate")
        _enforce([*gates, ("the hit rate", hit_rate, settings.min_hit_rate)])
        return dataclasses.replace(model, manifest=model.manifest | found)


def _enforce(gates: list[tuple[str, float | None, float | None]]) -> None:
    missed = [
        f"{name} is {_shown(value)}, and must reach {least:g}"
        for name, value, least in gates
        if least is not None and (value is None or not value >= least)
    ]
    if missed:
        raise GateError(f"A quality gate failed, so nothing was published: {'; '.join(missed)}.")


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{round(value, 4):g}"
