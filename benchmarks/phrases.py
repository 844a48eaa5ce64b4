"""Time phrase learning beside gensim's Phrases: one NPMI pass, from text to the phrase table."""

import argparse
import tempfile
import time
from pathlib import Path

from gensim.models.phrases import Phrases

from w2v_spark.settings import Settings
from w2v_spark.stages.corpus import prepare_corpus
from w2v_spark.stages.read import read_source
from w2v_spark.stages.session import spark_session

MIN_COUNT, THRESHOLD = 5, 0.5


def measure(corpus: str) -> list[dict]:
    """Both read the same file of tokens. Ours also joins the phrases; Spark's start is untimed."""
    with tempfile.TemporaryDirectory() as folder:
        tokens = Path(folder, "tokens.txt")
        with spark_session() as spark:
            _write_tokens(spark, corpus, tokens)
            ours = _timed("w2v-spark", _learn_ours, spark, tokens)
        return [ours, _timed("gensim", _learn_gensim, tokens)]


def _write_tokens(spark, corpus, path):
    settings = Settings(input=corpus)
    prepared = prepare_corpus(read_source(spark, settings), settings)
    with path.open("w", encoding="utf-8") as file:
        for block in prepared.blocks.toLocalIterator():
            file.writelines(" ".join(sentence) + "\n" for sentence in block.to_lists())
    prepared.release()


def _learn_ours(spark, tokens):
    settings = Settings(
        input=tokens,
        tokenizer="whitespace",
        phrase_passes=1,
        phrase_min_count=MIN_COUNT,
        phrase_threshold=THRESHOLD,
    )
    prepared = prepare_corpus(read_source(spark, settings), settings)
    prepared.release()
    return len(prepared.phrases.table)


def _learn_gensim(tokens):
    with tokens.open(encoding="utf-8") as lines:
        learnt = Phrases(map(str.split, lines), MIN_COUNT, THRESHOLD, scoring="npmi")
    return len(learnt.export_phrases())


def _timed(name, learn, *arguments):
    start = time.perf_counter()
    phrases = learn(*arguments)
    return {"learner": name, "seconds": time.perf_counter() - start, "phrases": phrases}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    rows = measure(parser.parse_args().corpus)
    print("| learner | seconds | phrases |\n| --- | --- | --- |")
    for row in rows:
        print(f"| {row['learner']} | {row['seconds']:.1f} | {row['phrases']:,} |")
