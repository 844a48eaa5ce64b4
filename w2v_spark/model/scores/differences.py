"""Two models' scores on the same questions, and the standard error of the difference."""

import os
from dataclasses import dataclass

import numpy as np

from w2v_spark.core.ranking import standard_error
from w2v_spark.model.contents import Contents
from w2v_spark.model.recording import recorded_location
from w2v_spark.model.scores.evaluate import answer_analogies, pair_cosines, spearman
from w2v_spark.model.scores.questions import Pairs, read_questions

_RESAMPLES = 200


@dataclass(frozen=True)
class Difference:
    """A gap of less than about two standard errors may be chance."""

    name: str
    measure: str
    questions: int
    first: float
    second: float
    standard_error: float

    @property
    def difference(self) -> float:
        return self.second - self.first


def on_file(
    first: Contents, second: Contents, path: str | os.PathLike[str], restrict: int
) -> Difference:
    """On the questions that both models can answer."""
    questions, name = read_questions(path), recorded_location(os.fspath(path))
    if isinstance(questions, Pairs):
        cosines = np.array([pair_cosines(model, questions)[0] for model in (first, second)])
        shared = np.flatnonzero(~np.isnan(cosines).any(axis=0))
        given = np.array([score for _, _, score in questions.pairs])
        # The two correlations err together, so the error of their gap comes from resampling.
        samples = np.random.default_rng(0).choice(shared, (_RESAMPLES, len(shared)))
        scores = np.array(
            [
                [spearman(given[rows], own[rows]) or 0 for own in cosines]
                for rows in (shared, *samples)
            ]
        )
        error = float(np.diff(scores[1:]).std())
        return Difference(
            name, "Spearman", len(shared), scores[0, 0].item(), scores[0, 1].item(), error
        )
    answered, correct = np.stack(
        [answer_analogies(model, questions, restrict or len(model)) for model in (first, second)], 1
    )
    hits = correct[:, answered.all(axis=0)].astype(float)
    if not hits.size:
        return Difference(name, "accuracy", 0, 0, 0, 0)
    error = standard_error(hits[1] - hits[0])
    return Difference(
        name, "accuracy", hits.shape[1], float(hits[0].mean()), float(hits[1].mean()), error
    )
