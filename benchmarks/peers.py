"""Train one peer on a file of tokens and save its vectors: a process that the benchmark times."""

import argparse
import os
import sys
from functools import partial
from importlib import import_module

import numpy as np

DIM, WINDOW, NEGATIVE, MIN_COUNT, SAMPLE = 100, 5, 5, 5, 1e-4


def train_gensim(job):
    from gensim.models import Word2Vec

    hierarchical = job.objective == "hierarchical"
    model = Word2Vec(
        corpus_file=job.tokens,
        vector_size=DIM,
        window=WINDOW,
        min_count=MIN_COUNT,
        sample=SAMPLE,
        sg=1,
        hs=int(hierarchical),
        negative=0 if hierarchical else NEGATIVE,
        alpha=job.rate,
        epochs=job.epochs,
        workers=os.cpu_count(),
    )
    return model.wv.index_to_key, model.wv.vectors


def train_fasttext(job):
    import fasttext

    model = fasttext.train_unsupervised(
        job.tokens,
        model="skipgram",
        loss="hs" if job.objective == "hierarchical" else "ns",
        dim=DIM,
        ws=WINDOW,
        neg=NEGATIVE,
        minCount=MIN_COUNT,
        t=SAMPLE,
        minn=0,
        maxn=0,
        bucket=0,
        lr=job.rate,
        epoch=job.epochs,
        thread=os.cpu_count(),
        verbose=0,
    )
    return model.words, model.get_input_matrix()


def train_by_spark_ml(module, job):
    """One program for both imports: skip-gram with hierarchical softmax, and no subsampling."""
    from pyspark.sql import SparkSession, functions

    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    spark = (
        SparkSession.builder.master(job.master)
        .config("spark.driver.memory", "4g")
        .config("spark.executor.memory", "3g")
        .config("spark.ui.enabled", "false")
        .getOrCreate()
    )
    sentences = spark.read.text(job.tokens).select(functions.split("value", " ").alias("words"))
    model = (
        import_module(module)
        .Word2Vec(
            inputCol="words",
            vectorSize=DIM,
            windowSize=WINDOW,
            minCount=MIN_COUNT,
            stepSize=job.rate,
            maxIter=job.epochs,
            numPartitions=job.partitions,
            seed=1,
        )
        .fit(sentences)
    )
    rows = model.getVectors().collect()
    return [row.word for row in rows], np.array([row.vector for row in rows], np.float32)


TRAINERS = {
    "gensim": train_gensim,
    "fasttext": train_fasttext,
    "mllib": partial(train_by_spark_ml, "pyspark.ml.feature"),
    "drop-in": partial(train_by_spark_ml, "w2v_spark.ml"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=TRAINERS)
    parser.add_argument("tokens")
    parser.add_argument("output")
    parser.add_argument("--objective", default="negative")
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--partitions", type=int, default=os.cpu_count())
    parser.add_argument("--master", default="local[*]")
    job = parser.parse_args()
    words, vectors = TRAINERS[job.trainer](job)
    np.savez(job.output, words=np.array(words), vectors=vectors)
