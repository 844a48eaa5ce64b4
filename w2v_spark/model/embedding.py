"""From a column of texts or baskets to a vector for each."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.text.buffers import to_arrow
from w2v_spark.errors import UserError
from w2v_spark.model.arguments import as_word, check_choice
from w2v_spark.model.contents import Contents
from w2v_spark.model.pooling import mean_vectors

Pooling = Literal["mean", "weighted"]


class Embedded(NamedTuple):
    """For each row: its mean vector, how many tokens have a vector, and how many there are.

    `composed` lists each row's tokens that the model lacks, and that subwords gave a vector.
    """

    vectors: Floats
    known: Ints
    tokens: Ints
    composed: pa.Array


def embed_column(model: Contents, column: pa.Array, pooling: Pooling) -> Embedded:
    """Embed an Arrow column of strings or of token arrays."""
    check_choice("pooling", pooling, Pooling)
    weights = model._weights if pooling == "weighted" else None
    block = model.tokenizer.tokenize_rows(column)
    if model.phrases is not None:
        block = model.phrases.apply(block)
    ids = np.array([model._lookup.ids.get(word, -1) for word in block.words.to_pylist()], np.int32)
    matrix, is_composed = model.vectors, np.zeros(len(ids), np.bool_)
    if model.subwords is not None and (ids < 0).any():
        # From here on a word's id is its place in the block.
        unseen = np.flatnonzero(ids < 0)
        matrix = matrix[ids]
        matrix[unseen], is_composed[unseen] = model.subwords.compose(
            block.words.take(to_arrow(unseen))
        )
        weights = None if weights is None else np.where(ids < 0, np.float32(1), weights[ids])
        ids = np.where((ids >= 0) | is_composed, np.arange(len(ids)), -1)
    known = block.sentences.translate(ids)
    made = block.sentences.keep_tokens(is_composed[block.sentences.ids])
    composed = pa.ListArray.from_arrays(
        to_arrow(made.offsets.astype(np.int32)),
        block.words.take(to_arrow(made.ids)).cast(pa.string()),
    )
    vectors = mean_vectors(known, matrix, weights)
    return Embedded(vectors, known.lengths, block.sentences.lengths, composed)


def text_column(texts: Any) -> pa.Array:
    """A caller's texts, or lists of tokens or of integer ids, as one Arrow column."""
    rows = [texts] if isinstance(texts, str) else texts
    if not isinstance(rows, pa.Array | pa.ChunkedArray):
        rows = list(map(_row, rows))
    try:
        return pa.array(rows, from_pandas=True)
    except pa.ArrowException:
        raise UserError("Give either texts or lists of tokens to embed, not a mixture.") from None


def _row(row: Any) -> Any:
    # pandas makes a float of an id, and NaN of a missing text.
    if isinstance(row, int | float | np.integer | np.floating) and not math.isnan(row):
        return [as_word(row)]
    if isinstance(row, str | bytes) or not hasattr(row, "__iter__"):
        return row
    return [token if token is None or isinstance(token, bytes) else as_word(token) for token in row]
