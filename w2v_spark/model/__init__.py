"""A trained model without Spark: its files, queries, scores, exports and report."""

from w2v_spark.model.model import Model, Tree
from w2v_spark.model.store import load

__all__ = ["Model", "Tree", "load"]
