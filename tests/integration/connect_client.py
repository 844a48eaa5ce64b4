"""A program for a Python that has only Spark Connect's client: python connect_client.py FOLDER"""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from pyspark.sql import SparkSession, functions

import w2v_spark
from w2v_spark.ml import Word2Vec, Word2VecModel

assert find_spec("py4j") is None
folder, spark = Path(sys.argv[1]), SparkSession.builder.getOrCreate()
text = spark.read.text(str(folder / "corpus.txt"))

joined = text.select(functions.concat(functions.lit("New York "), "value").alias("text"))
settings = w2v_spark.Settings(dim=17, sample=0, phrase_passes=1, phrase_threshold=0.9)
model = w2v_spark.train(joined, settings)
assert model.words[0] == "new_york"
row = w2v_spark.embed(model, joined).first()
np.testing.assert_allclose(row.vector, model.embed(row.text), atol=1e-6)

tokens = text.select(functions.split("value", " ").alias("words"))
fitted = Word2Vec(inputCol="words", outputCol="mean", vectorSize=17).fit(tokens)
fitted.save(str(folder / "stage"))
row = Word2VecModel.load(str(folder / "stage")).transform(tokens).first()
np.testing.assert_allclose(row.mean, fitted.model.embed(row.words), atol=1e-6)
print("all held")
