"""Corpora with a structure planted in them, for training to recover."""

import numpy as np


def topic_sentences(sentences=1200, topics=4, words=10, length=8, seed=0):
    """Each sentence draws its words from one topic; `t2w7` is word 7 of topic 2."""
    random = np.random.default_rng(seed)
    return [
        " ".join(f"t{topic}w{word}" for word in random.integers(words, size=length))
        for topic in random.integers(topics, size=sentences)
    ]


def topic_purity(model, k=5):
    """The share of nearest neighbours that are of a word's own topic."""
    neighbors = zip(model.words, model.most_similar_batch(model.words, k), strict=True)
    return np.mean(
        [near.word.split("w")[0] == word.split("w")[0] for word, row in neighbors for near in row]
    )


def frame_of(spark, rows, splits=1):
    return spark.createDataFrame(spark.sparkContext.parallelize(zip(rows), splits), "text string")
