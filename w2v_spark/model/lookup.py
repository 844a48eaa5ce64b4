"""From what a person types to a row of the model."""

import difflib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from w2v_spark.core.arrays import Ints
from w2v_spark.core.text.buffers import strings
from w2v_spark.core.text.phrases import Phrases
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.model.arguments import Word, as_word

# An index costs over 100 bytes a word, so a vocabulary larger than this is scanned at first.
_INDEXED, _SCANS = 1_000_000, 100
# Near spellings are sought among this many frequent words, so that a refusal is quick.
_SUGGESTIBLE = 100_000


class UnknownWordError(UserError, KeyError):
    """A `KeyError` too, which is what `model[word]` is expected to raise."""

    __str__ = UserError.__str__


@dataclass(frozen=True, eq=False)
class Lookup:
    """Finds the rows of `words`, an Arrow array of large strings."""

    words: pa.Array
    tokenizer: Tokenizer
    items: pa.Table | None
    phrases: Phrases | None = None
    _searches: Iterator[int] = field(default_factory=count)
    _groups: dict[str, Ints] = field(default_factory=dict)

    @cached_property
    def ids(self) -> dict[str, int]:
        return dict(zip(self.words.to_pylist(), range(len(self.words)), strict=True))

    def find(self, word: Word) -> int | None:
        """The word as typed, as the tokenizer spells it, as an item's name, or as `embed` would."""
        word = _readable(word)
        if (found := self._find_whole(word)) is not None:
            return found
        if self.tokenizer.name not in ("unicode", "chinese") or loosely(word) in self._named:
            return None
        # Without its sign or symbol, `C++` or `-1` would be another word.
        if re.search(r"[+#$%@]|^-", word):
            return None
        block = self.tokenizer.tokenize_rows(strings([word]))
        tokens = (block if self.phrases is None else self.phrases.apply(block)).to_lists()[0]
        return self._row("_".join(tokens)) if tokens else None

    def find_all(self, words: list[str]) -> Ints:
        """The row of each id or name, or -1. None is split into tokens."""
        found = (self._find_whole(_readable(word)) for word in words)
        return np.array([-1 if row is None else row for row in found], np.int64)

    def require(self, word: Word) -> int:
        if (found := self.find(word)) is not None:
            return found
        word = as_word(word)
        if sharing := self._named.get(loosely(word)):
            raise UserError(f"Several items are named {word!r}. Use one of {_listed(sharing)}.")
        near = self._near_spellings(word)
        remedy = f"Did you mean {_listed(near)}?" if near else "It may have been under --min-count."
        raise UnknownWordError(f"{word!r} is not in the vocabulary. {remedy}")

    def spelling(self, word: Word) -> str:
        """How the vocabulary would spell a word that it lacks."""
        return self.tokenizer.normalize(_readable(word))

    @cached_property
    def categories(self) -> dict[str, Ints]:
        """The rows in each category, under its `loosely` written name."""
        members: dict[str, list[int]] = {}
        for category, word in self._described("category"):
            members.setdefault(category, []).append(self.ids[word])
        return {category: np.array(rows) for category, rows in members.items()}

    def groups(self, column: str) -> Ints:
        """For each row, a number that stands for its value in this column of `items`, or -1."""
        if column not in self._groups:
            numbers: dict[str, int] = {}
            groups = np.full(len(self.words), -1, np.int32)
            for value, word in self._described(column):
                groups[self.ids[word]] = numbers.setdefault(value, len(numbers))
            self._groups[column] = groups
        return self._groups[column]

    def describe(self, word: str) -> dict[str, Any]:
        if self.items is None:
            return {}
        columns, row = self.items.drop_columns("word"), self._item_rows.get(word)
        if row is None:
            return dict.fromkeys(columns.column_names)
        return dict(columns.slice(row, 1).to_pylist()[0])

    def _find_whole(self, word: str) -> int | None:
        if (found := self._row(word)) is not None:
            return found
        if (found := self._row(self.tokenizer.normalize(word))) is not None:
            return found
        named = self._named.get(loosely(word), [])
        return self._row(named[0]) if len(named) == 1 else None

    def _row(self, word: str) -> int | None:
        if len(self.words) > _INDEXED and "ids" not in vars(self) and next(self._searches) < _SCANS:
            row = pc.index(self.words, strings([word])[0]).as_py()
            return None if row < 0 else int(row)
        return self.ids.get(word)

    @cached_property
    def _item_rows(self) -> dict[str, int]:
        listed = [] if self.items is None else self.items["word"].to_pylist()
        return {word: row for row, word in enumerate(listed)}

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        named: dict[str, list[str]] = {}
        for name, word in self._described("name"):
            named.setdefault(name, []).append(word)
        return named

    def _described(self, column: str) -> Iterator[tuple[str, str]]:
        """Each value of a column of `items`, `loosely` written, with the word that has it."""
        if self.items is not None and column in self.items.column_names:
            values = self.items[column].to_pylist()
            for word, row in self._item_rows.items():
                if values[row] is not None and word in self.ids:
                    yield loosely(str(values[row])), word

    def _near_spellings(self, word: str) -> list[str]:
        wanted, slack = _bare(word), 2 + len(word) // 5
        spellings: dict[str, list[str]] = {}
        frequent = self.words[:_SUGGESTIBLE].to_pylist()
        for known in islice((*self._named, *frequent), _SUGGESTIBLE):
            if abs(len(known) - len(wanted)) <= slack:
                spellings.setdefault(_bare(known), []).append(known)
        close = difflib.get_close_matches(wanted[:200], spellings, n=3, cutoff=0.65)
        return [known for spelling in close for known in spellings[spelling]][:5]


def loosely(name: str) -> str:
    """A name without its case and its spacing."""
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


def _readable(word: Word) -> str:
    # A shell can pass bytes that are not UTF-8.
    return as_word(word).encode(errors="replace").decode()


def _bare(word: str) -> str:
    """In lower case and without accents."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFD", word.lower())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _listed(words: list[str]) -> str:
    return ", ".join(map(repr, words[:5]))
