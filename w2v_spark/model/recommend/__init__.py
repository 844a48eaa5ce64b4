"""Recommending, without Spark. Start at `recommender.py`.

    answering   queries -> candidates -> score (or votes) -> rules -> rerank
    training    counts -> ridge and votes -> partners; questions -> fitting and vote_fit
    judging     metrics, beside the baselines

Executors run this code with NumPy and PyArrow alone.
"""

# Stored pickles look for `Recommender` in this module.
from w2v_spark.model.recommend.recommender import Recommender

__all__ = ["Recommender"]
