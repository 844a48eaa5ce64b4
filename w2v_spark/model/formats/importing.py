"""Reading other tools' vectors, a record at a time, into one matrix."""

import codecs
import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from w2v_spark import __version__, storage
from w2v_spark.core.arrays import Floats
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.model.columns import copy_vectors
from w2v_spark.model.model import Model

log = logging.getLogger(__name__)

ImportFormat = Literal["word2vec-text", "word2vec-binary", "glove", "mllib"]

_MAX_DIM = 1 << 16
_MAX_WORD_BYTES = 1 << 14
_MAX_LINE_BYTES = 1 << 22
_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})\s*")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_NUMBER = re.compile(rb"[-+]?[\d.]*\d\.?([eE][-+]?\d+)?")

_Records = Iterator[tuple[bytes, Floats]]


class _Malformed(ValueError):
    """Completes the sentence "Cannot import FILE: ..."."""


def read_vectors(
    source: str, format: ImportFormat | None = None, tokenizer: Tokenizer | None = None
) -> Model:
    """A model with the source's words in their order, and counts of 0, as none are known."""
    shown = storage.redact(source)
    try:
        found = storage.kind(source)
        if found is None:
            raise _Malformed("there is no such file or folder. Check the path")
        if found == "folder" or format == "mllib":
            format, (words, vectors) = "mllib", _collect(_mllib_records(source))
        else:
            with storage.reader(source) as raw:
                stream = gzip.open(raw) if source.endswith(".gz") else raw  # noqa: SIM115
                format, records = _file_records(io.BufferedReader(stream, 1 << 20), format)
                words, vectors = _collect(records)
    except (_Malformed, OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise UserError(f"Cannot import {shown}: {str(error).rstrip('.')}.") from None
    manifest = {
        "imported": {"source": shown, "format": format},
        "tokenizer": (tokenizer or Tokenizer("whitespace")).to_json(),
        "versions": {"w2v-spark": __version__},
    }
    counts = np.zeros(len(words), np.int64)
    return Model(words=words, counts=counts, vectors=vectors, manifest=manifest)


def _collect(records: _Records) -> tuple[list[str], Floats]:
    words: dict[str, None] = {}
    # Grows in place, so a header's claim never decides how much memory is taken.
    values = bytearray()
    repeated, escaped = [], []
    for spelling, vector in records:
        word = spelling.decode(errors="backslashreplace")
        if word in words:
            repeated.append(word)
            continue
        if word.encode() != spelling:
            escaped.append(word)
        words[word] = None
        values += vector.data
    if not words:
        raise _Malformed("it holds no vectors")
    vectors = np.frombuffer(values, np.float32).reshape(len(words), -1)
    listed = list(words)
    for row in np.flatnonzero(~np.isfinite(vectors.sum(axis=1, dtype=np.float64)))[:1]:
        raise _Malformed(f"word {row + 1:,}, {listed[row]!r}, has NaN or infinity. Remove it")
    if repeated:
        log.warning("Repeated words keep their first vector (%d): %r", len(repeated), repeated[:5])
    if escaped:
        log.warning("Words that are not UTF-8 were escaped (%d): %r", len(escaped), escaped[:5])
    return listed, vectors


def _file_records(
    file: io.BufferedReader, format: ImportFormat | None
) -> tuple[ImportFormat, _Records]:
    first = file.readline(_MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    header = None if format == "glove" else _HEADER.fullmatch(first)
    if header is None:
        if format not in (None, "glove"):
            raise _Malformed("its first line is not 'WORDS DIMENSIONS'. Try --format glove")
        if b"\0" in first or b"\r" in first.strip():
            raise _Malformed("it is neither a word2vec file nor UTF-8 text with LF or CRLF lines")
        return "glove", _text_records(chain([first], _lines(file)), 1, None, None)
    size, dim = map(int, header.groups())
    if not 0 < dim <= _MAX_DIM:
        raise _Malformed(f"its header gives {dim:,} dimensions; 1 to {_MAX_DIM:,} are possible")
    if format is None:
        ahead = file.peek()[:4096].lstrip()
        is_text = ahead.split(b"\n")[0].partition(b" ")[2].isascii() and not _CONTROL.search(ahead)
        format = "word2vec-text" if is_text else "word2vec-binary"
    if format == "word2vec-text":
        return format, _text_records(_lines(file), 2, size, dim)
    return format, _binary_records(file, len(first), size, dim)


def _lines(file: io.BufferedReader) -> Iterator[bytes]:
    return iter(lambda: file.readline(_MAX_LINE_BYTES), b"")


def _text_records(
    lines: Iterator[bytes], first_line: int, size: int | None, dim: int | None
) -> _Records:
    found = 0
    for number, line in enumerate(lines, first_line):
        if not line.strip():
            continue
        dim = dim or max(1, len(line.split()) - 1)
        # From the right, since GloVe's own files have words with spaces.
        word, *values = line.strip().rsplit(None, dim)
        _, *more = word.split()
        try:
            if len(values) != dim or (more and _NUMBER.fullmatch(more[-1])):
                raise ValueError(f"it has {len(line.split())} fields")
            vector = np.array(values, np.float32)
        except ValueError as error:
            raise _Malformed(
                f"line {number:,} is not a word and {dim} numbers with spaces between "
                f"({error!s:.80}). Mend the line, or copy the file again"
            ) from None
        found += 1
        yield word, vector
    if size not in (None, found):
        raise _Malformed(
            f"its header promises {size:,} words, and it ends after {found:,}. "
            "Copy it again, or mend the header"
        )


def _binary_records(file: io.BufferedReader, position: int, size: int, dim: int) -> _Records:
    longest, held, start = _MAX_WORD_BYTES + 4 * dim + 1, b"", 0
    for number in range(1, size + 1):
        if len(held) - start < longest:
            held, position, start = held[start:] + file.read(4 * longest), position + start, 0
        space = held.find(b" ", start, start + _MAX_WORD_BYTES)
        if space < 0 or space + 1 + 4 * dim > len(held):
            raise _Malformed(
                f"it is cut short or damaged in word {number:,} of {size:,}, "
                f"at byte {position + start:,}. Copy it again"
            )
        # The C tool ends each record with a newline, and gensim does not.
        yield held[start:space].lstrip(b"\n"), np.frombuffer(held, "<f4", dim, space + 1)
        start = space + 1 + 4 * dim
    if (held[start:] + file.read(16)).strip():
        raise _Malformed(
            f"it goes on at byte {position + start:,}, after the {size:,} words that its header "
            "promises. Mend the header, or give --format"
        )


def _mllib_records(folder: str) -> _Records:
    files = storage.list_files(folder)
    metadata = [name for name, size in files.items() if size and name.startswith("metadata/part")]
    try:
        stored = json.loads(storage.read_bytes(storage.join(folder, metadata[0])))
        is_word2vec = stored["class"].endswith(".feature.Word2VecModel")
    except (IndexError, KeyError, TypeError, ValueError):
        is_word2vec = False
    if not is_word2vec:
        raise _Malformed(
            "it is not a saved MLlib Word2VecModel. For a pipeline, give its folder under stages/"
        )
    for name in sorted(filter(re.compile(r"data/[^._][^/]*\.parquet").fullmatch, files)):
        with storage.reader(storage.join(folder, name)) as file:
            parquet = pq.ParquetFile(file)
            if not {"word", "vector"} <= set(parquet.schema_arrow.names):
                raise _Malformed("Spark before 2.2 saved it. Load and save it with a later one")
            for batch in parquet.iter_batches(4096, columns=["word", "vector"]):
                vectors = np.empty((len(batch), len(batch["vector"][0])), np.float32)
                copy_vectors(pa.chunked_array([batch["vector"]]), vectors)
                yield from zip(batch["word"].cast(pa.binary()).to_pylist(), vectors, strict=True)
