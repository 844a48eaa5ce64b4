"""A trained model in memory, and the questions it answers."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.text.phrases import Phrases
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.model.lookup import Lookup
from w2v_spark.model.pooling import frequency_weights, mean_vectors
from w2v_spark.model.recommend import Recommender
from w2v_spark.model.search import top_k, unit_rows

Matrix = Literal["input", "output", "sum"]
Pooling = Literal["mean", "weighted"]
AnalogyMethod = Literal["3cosadd", "3cosmul"]
# A word or a vector; or several of them.
Term = str | Floats
Terms = Term | Sequence[Term] | Sequence[float]


class Match(NamedTuple):
    word: str
    score: float


@dataclass(frozen=True, eq=False)
class Tree:
    """Hierarchical softmax's inner nodes: their children, as in `core.huffman`, and vectors."""

    children: Ints
    vectors: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """Row `i` of each array belongs to `words[i]`; the most frequent word comes first."""

    words: list[str]
    counts: Ints
    vectors: Floats
    output_vectors: Floats | None = None
    tree: Tree | None = None
    phrases: Phrases | None = None
    items: pa.Table | None = None
    manifest: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._lookup.find(word) is not None

    def __repr__(self) -> str:
        return f"<Model of {len(self):,} words in {self.dim} dimensions>"

    @property
    def dim(self) -> int:
        return int(self.vectors.shape[1])

    @cached_property
    def tokenizer(self) -> Tokenizer:
        stored = self.manifest.get("tokenizer")
        return Tokenizer.from_json(stored) if stored else Tokenizer("whitespace")

    def with_matrix(self, matrix: Matrix) -> "Model":
        """A model for queries and exports, whose `vectors` are the input, output or summed ones."""
        _check_choice("matrix", matrix, Matrix)
        vectors = self.vectors
        if matrix != "input":
            if self.output_vectors is None:
                raise UserError(
                    "This model has no output vectors, as it was imported or trained with "
                    "hierarchical softmax. Use the matrix 'input'."
                )
            vectors = self.output_vectors if matrix == "output" else vectors + self.output_vectors
        return Model(
            words=self.words,
            counts=self.counts,
            vectors=vectors,
            phrases=self.phrases,
            items=self.items,
            manifest=self.manifest,
        )

    def vector(self, word: str) -> Floats:
        """A copy of the word's vector. An unknown word raises `UserError`, with near spellings."""
        return np.array(self.vectors[self._lookup.require(word)])

    def describe(self, word: str) -> dict[str, Any]:
        """The word as the model spells it, its count, and its columns in `items`."""
        row = self._lookup.require(word)
        own = {"word": self.words[row], "count": int(self.counts[row])}
        return own | self._lookup.describe(self.words[row])

    def most_similar(self, positive: Terms = (), negative: Terms = (), k: int = 10) -> list[Match]:
        """The words of highest cosine to positive minus negative, apart from the words given."""
        return self._nearest([self._combine(positive, negative)], k)[0]

    def most_similar_batch(self, queries: Iterable[Terms], k: int = 10) -> list[list[Match]]:
        """`most_similar` for each query, in one pass over the vectors."""
        queries = [queries] if isinstance(queries, str) else queries
        return self._nearest([self._combine(query, ()) for query in queries], k)

    def similarity(self, first: Terms, second: Terms) -> float:
        """The cosine of two words, vectors or groups of words; 0 for a zero vector."""
        return float(np.clip(self._combine(first, ())[0] @ self._combine(second, ())[0], -1, 1))

    def analogy(
        self, a: str, b: str, c: str, k: int = 10, method: AnalogyMethod = "3cosadd"
    ) -> list[Match]:
        """`a` is to `b` as `c` is to each of these."""
        _check_choice("method", method, AnalogyMethod)
        if method == "3cosadd":
            return self.most_similar([b, c], a, k)
        given = np.array([self._lookup.require(word) for word in (a, b, c)])
        to_a, to_b, to_c = (1 + np.clip(self._unit[given] @ self._unit.T, -1, 1)) / 2
        scores = (to_b * to_c / (to_a + 1e-6))[:, None]
        exclude = np.zeros(3, np.int64), given
        ids, best = top_k(np.ones((1, 1), np.float32), scores, _checked_k(k), exclude)
        return self._matches(ids[0], best[0])

    def recommend(
        self, basket: str | Iterable[str], k: int = 10, popularity: float | None = None
    ) -> list[Match]:
        """What is bought with these items. A higher `popularity`, 0 to 2, favours best sellers."""
        items = map(str, [basket] if isinstance(basket, str) else basket)
        rows = [self._lookup.require(item if item in self else item.strip()) for item in items]
        if not rows:
            raise UserError("The basket is empty. Name at least one item.")
        recommender = self._latest_recommender.get(popularity) or Recommender.of(self, popularity)
        self._latest_recommender.clear()
        self._latest_recommender[popularity] = recommender
        ids, scores = recommender.rank(Sentences.from_lists([rows]), _checked_k(k))
        return self._matches(ids[0], scores[0])

    def odd_one_out(self, words: Sequence[str]) -> str:
        """The word that is farthest from the group's mean."""
        if isinstance(words, str) or len(words) < 3:
            raise UserError("An odd one out needs a list of three words or more.")
        unit = unit_rows(np.array([self.vector(word) for word in words]))
        return words[int(np.argmin(unit @ unit.sum(axis=0)))]

    def embed(self, text: str | Sequence[str], pooling: Pooling = "mean") -> Floats:
        """The mean vector of the known words in a text or list of tokens; zeros if it has none."""
        return self.embed_batch([text], pooling).ravel()

    def embed_batch(
        self, texts: Iterable[str | Sequence[str] | None], pooling: Pooling = "mean"
    ) -> Floats:
        """`embed` for each text, as the rows of a matrix."""
        column = pa.array([texts] if isinstance(texts, str) else texts, from_pandas=True)
        return embed_column(self, column, pooling).vectors

    def evaluate(self, path: str | os.PathLike[str], restrict: int = 30_000) -> dict[str, Any]:
        """The score on a file of analogies (among the first `restrict` words) or of word pairs."""
        from w2v_spark.model.scores.evaluate import evaluate_file

        return evaluate_file(self, path, restrict)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Publish the model in a folder, given as a path or a URI."""
        from w2v_spark.model.formats.store import publish

        publish(self, os.fspath(path), overwrite)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.words, self.tokenizer, self.items)

    @cached_property
    def _unit(self) -> Floats:
        return unit_rows(self.vectors)

    @cached_property
    def _weights(self) -> Floats:
        return frequency_weights(self.counts)

    @cached_property
    def _latest_recommender(self) -> dict[float | None, Recommender]:
        """Under its popularity. Only one is kept, since each is larger than the model."""
        return {}

    def _combine(self, positive: Terms, negative: Terms) -> tuple[Floats, list[int]]:
        """The query's direction, and the ids of the words in it."""
        signed = [(1, term) for term in _terms(positive)] + [(-1, t) for t in _terms(negative)]
        if not signed:
            raise UserError("The query is empty. Give at least one word or vector.")
        total, given = np.zeros(self.dim), []
        for sign, term in signed:
            if isinstance(term, str):
                given.append(self._lookup.require(term))
                total += sign * unit_rows(self.vectors[given[-1]])
            elif term.shape == (self.dim,) and np.isfinite(term).all():
                total += sign * term
            else:
                raise UserError(f"A query vector must be {self.dim} finite numbers.")
        return unit_rows(total), given

    def _nearest(self, queries: list[tuple[Floats, list[int]]], k: int) -> list[list[Match]]:
        directions = np.array([query[0] for query in queries]).reshape(len(queries), self.dim)
        given = [(number, row) for number, query in enumerate(queries) for row in query[1]]
        askers, banned = np.array(given, np.int64).reshape(-1, 2).T
        ids, scores = top_k(directions, self._unit, _checked_k(k), (askers, banned))
        return list(map(self._matches, ids, np.clip(scores, -1, 1)))

    def _matches(self, ids: Ints, scores: Floats) -> list[Match]:
        pairs = zip(ids.tolist(), scores.tolist(), strict=True)
        return [Match(self.words[row], score) for row, score in pairs if row >= 0]


class Embedded(NamedTuple):
    """For each row: the mean of its known words, how many those are, and all its tokens."""

    vectors: Floats
    known: Ints
    tokens: Ints


def embed_column(model: Model, column: pa.Array, pooling: Pooling) -> Embedded:
    """Embed an Arrow column of strings or of token arrays."""
    _check_choice("pooling", pooling, Pooling)
    weights = model._weights if pooling == "weighted" else None
    block = model.tokenizer.tokenize_rows(column)
    if model.phrases is not None:
        block = model.phrases.apply(block)
    ids = [model._lookup.ids.get(word, -1) for word in block.words.to_pylist()]
    known = block.sentences.translate(np.array(ids, np.int32))
    vectors = mean_vectors(known, model.vectors, weights)
    return Embedded(vectors, known.lengths, block.sentences.lengths)


def _terms(terms: Any) -> list[Term]:
    listed = [terms] if isinstance(terms, str) else list(terms)
    if listed and all(isinstance(term, int | float | np.number) for term in listed):
        listed = [listed]
    return [term if isinstance(term, str) else np.asarray(term, np.float64) for term in listed]


def _checked_k(k: int) -> int:
    if k < 1:
        raise UserError(f"k cannot be {k}. Ask for 1 result or more.")
    return k


def _check_choice(name: str, value: str, choices: Any) -> None:
    if value not in get_args(choices):
        raise UserError(f"There is no {name} {value!r}. Use {' or '.join(get_args(choices))}.")
