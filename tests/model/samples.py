"""Small models with random vectors, for the tests of everything after training."""

import numpy as np
import pyarrow as pa

from w2v_spark.core.text.phrases import Phrases
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.model import Model


def random_model(words=50, dim=8, seed=0, tokenizer="whitespace", **parts):
    words = [f"w{number}" for number in range(words)] if isinstance(words, int) else list(words)
    vectors, outputs = np.random.default_rng(seed).standard_normal((2, len(words), dim), np.float32)
    defaults = {
        "counts": 10 * np.arange(len(words), 0, -1),
        "vectors": vectors,
        "output_vectors": outputs,
        "manifest": {"tokenizer": Tokenizer(tokenizer).to_json()},
    }
    return Model(words=words, **defaults | parts)


def officer_model():
    """Two passes of phrases make "chief executive officer" one token."""
    no_connectors = pa.nulls(2, pa.string())
    table = {
        "phrase": ["chief_executive", "chief_executive_officer"],
        "count": [9, 9],
        "score": [0.9, 0.9],
        "pass": [1, 2],
        "first": ["chief", "chief_executive"],
        "connector": no_connectors,
        "second_connector": no_connectors,
        "last": ["executive", "officer"],
    }
    words = ["the", "chief", "executive", "officer", "chief_executive_officer", "hà_nội"]
    return random_model(words, tokenizer="unicode", phrases=Phrases(pa.table(table)))


def shop_model():
    items = {"word": ["B2", "A1", "C3"], "name": ["Tea Pot", "Mug", "Mug"], "shelf": [2, 1, None]}
    return random_model(["A1", "B2", "C3", "D4"], tokenizer="tokens", items=pa.table(items))


def keyed_vectors(model):
    from gensim.models import KeyedVectors

    keyed = KeyedVectors(model.dim)
    keyed.add_vectors(model.words, model.vectors)
    return keyed


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
