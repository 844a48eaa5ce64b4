"""Recommending, without Spark."""

# Stored pickles look for this name here.
from w2v_spark.model.recommend.votes import Recommender as Recommender
