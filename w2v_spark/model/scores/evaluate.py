"""Scores on analogies and word pairs. Case is ignored, and unknown words are skipped."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.errors import UserError
from w2v_spark.model.model import Model
from w2v_spark.model.scores.questions import Analogies, Pairs, read_questions
from w2v_spark.model.search import top_k, unit_rows
from w2v_spark.storage import redact

__all__ = ["evaluate_file", "read_questions"]


def evaluate_file(
    model: Model, path: str | os.PathLike[str], restrict: int = 30_000
) -> dict[str, Any]:
    """Accuracy among the first `restrict` words (0: all), or Spearman's correlation over all.

    The score is 0 where nothing could be answered. `read_questions` checks a file beforehand.
    """
    if restrict < 0:
        raise UserError(f"--restrict cannot be {restrict}. Give a number of words, or 0 for all.")
    questions = read_questions(path)
    file = {"file": redact(os.fspath(path))}
    if isinstance(questions, Pairs):
        return file | {"kind": "pairs"} | _score_pairs(model, questions)
    return file | {"kind": "analogy"} | _score_analogies(model, questions, restrict or len(model))


def _score_analogies(model: Model, analogies: Analogies, limit: int) -> dict[str, Any]:
    find, main_spelling = _finder(model, limit)
    asked = [question for section in analogies.sections.values() for question in section]
    ids = np.array([[find(word) for word in question] for question in asked])
    answered = ids.min(axis=1) >= 0
    ids = ids[answered]
    unit = unit_rows(model.vectors[:limit])
    # Enough candidates to get past every spelling of the three words given.
    k = 3 * int(np.bincount(main_spelling).max()) + 1
    best = main_spelling[top_k(unit[ids[:, 1]] - unit[ids[:, 0]] + unit[ids[:, 2]], unit, k)[0]]
    allowed = (best[:, :, None] != ids[:, None, :3]).all(axis=2)
    answers = best[np.arange(len(ids)), allowed.argmax(axis=1)]
    correct = np.zeros(len(asked), np.bool_)
    correct[answered] = (answers == ids[:, 3]) & allowed.any(axis=1)

    def summary(rows: slice) -> dict[str, Any]:
        count = int(answered[rows].sum())
        return _summary(int(correct[rows].sum()) / max(count, 1), count, len(asked[rows]))

    sections, start = [], 0
    for name, section in analogies.sections.items():
        sections.append({"section": name} | summary(slice(start, start + len(section))))
        start += len(section)
    return summary(slice(None)) | {"sections": sections}


def _score_pairs(model: Model, pairs: Pairs) -> dict[str, Any]:
    find, _ = _finder(model, len(model))
    ids = np.array([[find(first), find(second)] for first, second, _ in pairs.pairs])
    answered = (ids >= 0).all(axis=1)
    given = np.array([score for _, _, score in pairs.pairs])[answered]
    cosines = unit_rows(model.vectors[ids[answered]]).prod(axis=1).sum(axis=1)
    varied = len(np.unique(given)) > 1 and len(np.unique(cosines)) > 1
    score = float(np.corrcoef(_ranks(given), _ranks(cosines))[0, 1]) if varied else 0.0
    return _summary(score, int(answered.sum()), len(ids))


def _summary(score: float, answered: int, total: int) -> dict[str, Any]:
    return {"score": score, "answered": answered, "total": total, "coverage": answered / total}


def _finder(model: Model, limit: int) -> tuple[Callable[[str], int], Ints]:
    """A word's id or -1, and for each id that of its most frequent spelling in any case."""
    ids: dict[str, int] = {}
    main = [ids.setdefault(word.upper(), row) for row, word in enumerate(model.words[:limit])]

    @cache
    def find(word: str) -> int:
        return ids.get(word.upper(), ids.get(model.tokenizer.normalize(word).upper(), -1))

    return find, np.array(main)


def _ranks(values: Floats) -> Floats:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(counts) - (counts - 1) / 2)[places]
    return ranks
