"""From what a person types to a row of the model."""

import difflib
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError

# Near spellings are sought among this many frequent words, so that a refusal is quick.
_SUGGESTIBLE = 100_000


@dataclass(frozen=True, eq=False)
class Lookup:
    words: list[str]
    tokenizer: Tokenizer
    items: pa.Table | None

    @cached_property
    def ids(self) -> dict[str, int]:
        return dict(zip(self.words, range(len(self.words)), strict=True))

    def find(self, word: str) -> int | None:
        """The word as typed, else as the tokenizer spells it, else the one item of that name."""
        if word in self.ids:
            return self.ids[word]
        # A shell can pass bytes that are not UTF-8.
        word = word.encode(errors="replace").decode()
        if (found := self.ids.get(self.tokenizer.normalize(word))) is not None:
            return found
        named = self._named.get(_loosely(word), [])
        return self.ids[named[0]] if len(named) == 1 else None

    def require(self, word: str) -> int:
        if (found := self.find(word)) is not None:
            return found
        if sharing := self._named.get(_loosely(word)):
            raise UserError(f"Several items are named {word!r}. Use one of {_listed(sharing)}.")
        near = self._near_spellings(word)
        remedy = f"Did you mean {_listed(near)}?" if near else "It may have been under --min-count."
        raise UserError(f"{word!r} is not in the vocabulary. {remedy}")

    def describe(self, word: str) -> dict[str, Any]:
        if self.items is None:
            return {}
        columns, row = self.items.drop_columns("word"), self._item_rows.get(word)
        if row is None:
            return dict.fromkeys(columns.column_names)
        return dict(columns.slice(row, 1).to_pylist()[0])

    @cached_property
    def _item_rows(self) -> dict[str, int]:
        listed = [] if self.items is None else self.items["word"].to_pylist()
        return {word: row for row, word in enumerate(listed)}

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        named: dict[str, list[str]] = {}
        if self.items is not None and "name" in self.items.column_names:
            names = self.items["name"].to_pylist()
            for word, row in self._item_rows.items():
                if names[row] is not None and word in self.ids:
                    named.setdefault(_loosely(str(names[row])), []).append(word)
        return named

    def _near_spellings(self, word: str) -> list[str]:
        wanted, slack = _bare(word), 2 + len(word) // 5
        spellings: dict[str, list[str]] = {}
        for known in islice((*self._named, *self.words[:_SUGGESTIBLE]), _SUGGESTIBLE):
            if abs(len(known) - len(wanted)) <= slack:
                spellings.setdefault(_bare(known), []).append(known)
        close = difflib.get_close_matches(wanted[:200], spellings, n=3, cutoff=0.65)
        return [known for spelling in close for known in spellings[spelling]][:5]


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


def _bare(word: str) -> str:
    """In lower case and without accents."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFD", word.lower())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _listed(words: list[str]) -> str:
    return ", ".join(map(repr, words[:5]))
