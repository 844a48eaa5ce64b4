"""Vectors for the words and items that training never saw."""

from w2v_spark.settings.base import Options


class UnseenSettings(Options):
    pass
