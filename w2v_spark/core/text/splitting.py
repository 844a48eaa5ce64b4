"""Splitting text in two steps: rows into chunks at ASCII bytes, then chunks into tokens.

The first step sees every byte, and runs in Arrow. Only the distinct chunks that hold other
characters need Unicode's tables, and they go through Python together.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from w2v_spark.core.arrays import offsets_of
from w2v_spark.core.text.block import TokenBlock
from w2v_spark.core.text.buffers import from_bytes, to_bytes, to_numpy

UNREADABLE = "\ufffd"
_JOINERS = "\u200c\u200d"
# Zero-width space and the byte order mark, which `cat` leaves in the middle of a file.
_UNSEEN_SPACES = "\u200b\ufeff"
# Soft hyphen, word joiner and direction marks: hints for layout, not spelling.
_LAYOUT_HINTS = "\u00ad\u2060\u200e\u200f"
# A full stop after a capital is more often an initial. Matched against bytes.
_SENTENCE_END = r"""([^A-Z][.!?]+(?:["')\]]|”|’|»)*\s|(?:。|！|？)+(?:”|’|」|』|）)*)"""


def at_ascii(rows: pa.Array, *, alphanumeric: bool, lowercase: bool) -> TokenBlock:
    """Chunks between ASCII spaces or, if `alphanumeric`, between any other ASCII characters."""
    data, offsets = to_bytes(rows)
    spaced = data.tobytes().translate(_byte_table(alphanumeric, lowercase))
    return encode_lists(pc.ascii_split_whitespace(from_bytes(spaced, offsets)))


def at_delimiter(rows: pa.Array, delimiter: str) -> TokenBlock:
    data, offsets = to_bytes(rows)
    marked = data.tobytes().replace(b"\0", b"\xff")
    return encode_lists(pc.split_pattern(from_bytes(marked, offsets), delimiter))


def into_sentences(rows: pa.Array) -> pa.Array:
    """A list of sentences for each row."""
    unchecked = from_bytes(*to_bytes(rows)).view(pa.large_binary())
    return pc.split_pattern(pc.replace_substring_regex(unchecked, _SENTENCE_END, "\\1\n"), "\n")


def encode_lists(lists: pa.Array) -> TokenBlock:
    """A sentence for each list of strings. Null lists and null strings are empty."""
    lengths = pc.list_value_length(lists)
    offsets = offsets_of(np.where(to_numpy(lengths.is_valid()), to_numpy(lengths), 0))
    tokens = lists.flatten()
    if tokens.null_count or tokens.type != pa.large_string():
        tokens = from_bytes(*to_bytes(tokens))
    return TokenBlock.from_tokens(tokens, offsets)


def decode(chunks: pa.Array) -> list[str]:
    """Each invalid byte becomes `UNREADABLE`."""
    return [chunk.decode(errors="replace") for chunk in chunks.view(pa.large_binary()).to_pylist()]


def respell(text: str, lowercase: bool) -> str:
    """Composed characters, and a plain space for each space or unreadable character."""
    text = text.translate(_SPACES)
    return unicodedata.normalize("NFC", text.lower() if lowercase else text)


def space_words(text: str) -> str:
    """Keep only runs of letters, marks and digits, with their inner joiners, and line breaks."""
    return _LOOSE_JOINERS.sub("", _drop_loose_marks(text.translate(_WORDS)))


def _drop_loose_marks(text: str) -> str:
    """A mark after a symbol, such as an emoji's variation selector, begins no word."""
    marks = "".join(char for char in set(text) if unicodedata.category(char)[0] == "M")
    return re.sub(rf"(?<!\S)[{marks}{_JOINERS}]+", "", text)


@cache
def _byte_table(alphanumeric: bool, lowercase: bool) -> bytes:
    def replacement(char: str) -> str:
        if char.isspace() or (alphanumeric and not char.isalnum()):
            return " "
        return char.lower() if lowercase else char

    # NUL is no part of text, but half of UTF-16: make it an invalid byte, to be counted.
    ascii_part = "".join(replacement(chr(byte)) for byte in range(1, 128)).encode()
    return b"\xff" + ascii_part + bytes(range(128, 256))


class _Translation(dict[int, str]):
    """A table for `str.translate` that keeps these characters and makes spaces of the others."""

    def __init__(self, keeps: Callable[[str], bool]) -> None:
        super().__init__({ord(hint): "" for hint in _LAYOUT_HINTS} | {ord("\n"): "\n"})
        self._keeps = keeps

    def __missing__(self, code: int) -> str:
        self[code] = chr(code) if self._keeps(chr(code)) else " "
        return self[code]


_SPACES = _Translation(lambda char: not (char.isspace() or char in _UNSEEN_SPACES + UNREADABLE))
_WORDS = _Translation(lambda char: unicodedata.category(char)[0] in "LMN" or char in _JOINERS)
_LOOSE_JOINERS = re.compile(rf"[{_JOINERS}]+(?!\S)")
