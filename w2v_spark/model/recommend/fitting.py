"""Fitting the score's weights, so that the wanted items get the largest share of their lists."""

import dataclasses

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.model.recommend.questions import Questions
from w2v_spark.model.recommend.score import REPEAT_WEIGHTS, PartnerScore

# How strongly the weights are drawn to their usual values, against a loss summed over questions.
_PULL = 3.0

# For one question: its candidates' features, a logit that each starts from, and how much of the
# question's answer each one is.
_Example = tuple[Floats, Floats, Floats]


def fit_weights(score: PartnerScore, questions: Questions) -> dict[str, float]:
    """First the weights for new items, and then those that place repeats among them."""
    usual = np.array(list(score.weights.values()))
    asked = list(questions.query.each(score.decay))
    trendless = dataclasses.replace(score, trends=np.zeros_like(score.trends))
    scores = [score if is_current else trendless for is_current in questions.is_current]
    answers, values = [], []
    for number, one in enumerate(asked):
        features = scores[number].features(one, repeats=True)
        answers.append(_answers(features.ids, *questions.answer(number)))
        values.append(features.values.astype(np.float32))
    new = [slice(len(own) - len(one.items)) for own, one in zip(values, asked, strict=True)]

    examples: list[_Example] = [
        (own[rows], np.zeros(rows.stop), answer[rows])
        for own, answer, rows in zip(values, answers, new, strict=True)
    ]
    for_new = _softmax_fit(examples, usual[: len(score.names)])
    for_repeats = usual[len(score.names) :]
    # A set never hides an item that it still holds, which says nothing of buying again.
    if any(answer[rows.stop :].any() for answer, rows in zip(answers, new, strict=True)):
        examples = []
        for number, (own, answer, rows) in enumerate(zip(values, answers, new, strict=True)):
            logits, columns = own @ for_new, np.zeros((len(own), len(REPEAT_WEIGHTS)), np.float32)
            columns[rows.stop :] = scores[number].repeat_features(
                asked[number], logits[rows.stop :]
            )
            logits[rows.stop :] = 0
            examples.append((columns, logits, answer))
        for_repeats = _softmax_fit(examples, for_repeats)
    fitted = np.append(for_new, for_repeats).round(4).tolist()
    return dict(zip(score.weights, fitted, strict=True))


def _answers(candidates: Ints, wanted: Ints, importance: Floats) -> Floats:
    answers: Floats = (candidates[:, None] == wanted) @ importance
    return answers


def _softmax_fit(examples: list[_Example], usual: Floats) -> Floats:
    from scipy.optimize import minimize

    if not (examples := [example for example in examples if example[2].any()]):
        return usual
    features, bases, answers = map(np.concatenate, zip(*examples, strict=True))
    lengths = np.array([len(example[0]) for example in examples])
    starts, features = lengths.cumsum() - lengths, features.astype(np.float64)
    totals = np.add.reduceat(answers, starts)

    def loss(weights: Floats) -> tuple[float, Floats]:
        logits = features @ weights + bases
        logits -= np.maximum.reduceat(logits, starts).repeat(lengths)
        shares = np.exp(logits)
        sums, pull = np.add.reduceat(shares, starts), _PULL * (weights - usual)
        value = totals @ np.log(sums) - answers @ logits + pull @ (weights - usual) / 2
        return value, (shares * (totals / sums).repeat(lengths) - answers) @ features + pull

    found: Floats = minimize(loss, usual, jac=True, method="L-BFGS-B", tol=1e-7).x
    return found
