"""The tokenizer of a run, from its settings and word lists."""

import dataclasses
from typing import TYPE_CHECKING, Any

from w2v_spark import storage
from w2v_spark.core.text import chinese
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError

if TYPE_CHECKING:
    from w2v_spark.settings.text import TextSettings


def choose_tokenizer(
    settings: "TextSettings", for_arrays: bool, earlier: Tokenizer | None = None
) -> Tokenizer:
    """The earlier model's tokenizer if there is one, else the one that the settings describe."""
    choice: Any = settings.tokenizer
    function = choice if callable(choice) and not for_arrays else None
    if earlier:
        return dataclasses.replace(earlier, function=function)
    name = "tokens" if for_arrays else "function" if function else choice
    if name == "chinese":
        chinese.libraries()
    entries = _read_list(settings.user_dictionary, "--user-dictionary")
    return Tokenizer(
        name,
        lowercase=settings.lowercase,
        delimiter=settings.delimiter.replace("\\t", "\t"),
        split_sentences=settings.split_sentences,
        stop_words=_read_list(settings.stop_words, "--stop-words"),
        # jieba's own dictionaries go on with a frequency and a part of speech.
        user_words=tuple(entry.split()[0] for entry in entries),
        function=function,
        function_name=function and getattr(function, "__qualname__", type(function).__name__),
    )


def _read_list(path: str | None, flag: str) -> tuple[str, ...]:
    if path is None:
        return ()
    try:
        lines = storage.read_bytes(path).decode("utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        problem = storage.redact(f"Cannot read {flag} {path}: {error}")
        raise UserError(f"{problem}. Give a UTF-8 file with one word a line.") from None
    return tuple(sorted({line.strip() for line in lines} - {""}))
