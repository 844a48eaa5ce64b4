"""A trained model without Spark: its files, queries, scores, exports and report."""

from w2v_spark.model.model import Match, Model, Tree
from w2v_spark.model.store import load

__all__ = ["Match", "Model", "Tree", "load"]
