"""Completing a basket. Each item predicts what is bought with it, and the votes are averaged."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.ranking import best_keys, pack, unpack
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.sgd.tables import keep_probabilities
from w2v_spark.errors import UserError
from w2v_spark.model.search import unit_rows

if TYPE_CHECKING:
    from w2v_spark.model.model import Model

# These three were chosen on validation baskets. docs/product2vec.md has the formula.
POPULARITY = 0.65
SHARPNESS = 1.5
# Alike items pool their evidence, which a rare pair lacks.
LIKENESS = 2.0

# The most scores held at once, and the most items that vote at once.
_BLOCK_SCORES = 1 << 24
_BLOCK_VOTERS = 256


@dataclass(frozen=True, eq=False)
class Recommender:
    """Item `j` has the logit `voters[i] @ candidates[j] + bias[j]` in the vote of item `i`."""

    voters: Floats
    candidates: Floats
    bias: Floats

    @classmethod
    def of(cls, model: "Model", popularity: float | None = None) -> "Recommender":
        if model.output_vectors is None:
            raise UserError(
                "Completing a basket takes output vectors, and this model has none. "
                "Train with --objective negative, or ask for `similar` items."
            )
        settings = model.manifest.get("settings", {})
        popularity = settings.get("popularity", POPULARITY) if popularity is None else popularity
        if not (math.isfinite(popularity) and 0 <= popularity <= 2):
            raise UserError(f"--popularity cannot be {popularity}. Give a number from 0 to 2.")
        # Negative sampling and subsampling each leave a function of the count in the logit.
        counts, power = model.counts.clip(1), popularity - 1
        if settings.get("objective", "negative") == "negative":
            power += settings.get("noise_exponent", 0.75)
        formula = settings.get("sample_formula", "paper")
        kept = keep_probabilities(counts, settings.get("sample", 0), formula)
        unit = unit_rows(model.vectors)
        return cls(
            np.hstack([SHARPNESS * model.vectors, LIKENESS * unit], dtype=np.float32),
            np.hstack([model.output_vectors, unit], dtype=np.float32),
            (SHARPNESS * (power * np.log(counts) - np.log(kept))).astype(np.float32),
        )

    def rank(self, baskets: Sentences, k: int) -> tuple[Ints, Floats]:
        """The ids and scores of the `k` best items that each basket lacks; -1 if they run out."""
        size = len(self.bias)
        keys = np.full((len(baskets), min(k, size)), -1, np.int64)
        step = max(1, min(_BLOCK_VOTERS, _BLOCK_SCORES // size))
        filled = np.flatnonzero(baskets.lengths)
        for block in baskets.take(filled).batches(step):
            rows, filled = filled[: len(block)], filled[len(block) :]
            keys[rows] = best_keys(pack(self._mean_votes(block, step), np.arange(size)), k)
        return unpack(keys)

    def _mean_votes(self, baskets: Sentences, step: int) -> Floats:
        items, columns = np.unique(baskets.ids, return_inverse=True)
        owners = baskets.sentence_of_token
        shares = np.zeros((len(baskets), len(items)), np.float32)
        shares[owners, columns] = 1
        shares /= shares.sum(axis=1, keepdims=True)
        scores = np.zeros((len(baskets), len(self.bias)), np.float32)
        for first in range(0, len(items), step):
            voting = items[first : first + step]
            votes = self.voters[voting] @ self.candidates.T
            votes += self.bias
            votes[np.arange(len(voting)), voting] = np.finfo(np.float32).min
            votes -= votes.max(axis=1, keepdims=True)
            np.exp(votes, out=votes)
            scores += (shares[:, first : first + step] / votes.sum(axis=1)) @ votes
        scores[owners, baskets.ids] = -1
        return scores
