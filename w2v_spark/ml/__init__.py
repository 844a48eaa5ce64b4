"""`Word2Vec` and `Word2VecModel`, to import in place of those of `pyspark.ml.feature`."""

from w2v_spark.ml.estimator import Word2Vec
from w2v_spark.ml.transformer import Word2VecModel

__all__ = ["Word2Vec", "Word2VecModel"]
