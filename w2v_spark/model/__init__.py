"""A trained model without Spark: its files, queries, scores, exports and report."""

from w2v_spark.model.formats.store import load
from w2v_spark.model.model import Match, Model, Tree

__all__ = ["Match", "Model", "Tree", "load"]
