"""Real files with a byte lost or gained, at every position.

Neither format has a checksum, so a changed spelling cannot show. A changed number must.
"""

import bz2
import gzip
from contextlib import suppress

import numpy as np
import pytest

from tests.model.samples import keyed_vectors, random_model
from w2v_spark import UserError
from w2v_spark.model.formats.exporting import export
from w2v_spark.model.formats.importing import read_vectors

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

WORDS = ["the", "Paris", "10234", "汉字", "of", "tiếng_việt", "85123A", "a"]
MODEL = random_model(WORDS, dim=10)


def damaged(content):
    random = np.random.default_rng(0)
    for place in range(len(content)):
        yield place, content[:place] + content[place + 1 :]
        byte = random.choice([*b"\0\n ", random.integers(256), random.integers(256)])
        yield place, content[:place] + bytes([byte]) + content[place:]


def accepted(path, pack=bytes, limit=None):
    """Each damaged copy's model, unless it is refused. Any other exception fails the test."""
    content = path.read_bytes()
    if pack is not bytes:
        path = path.with_suffix(".gz" if pack is gzip.compress else ".bz2")
    for place, copy in damaged(content):
        path.write_bytes(pack(copy))
        with suppress(UserError):
            yield place, read_vectors(str(path), limit=limit)


def respelt(words, originals):
    return sum(word != original for word, original in zip(words, originals, strict=True))


@pytest.mark.parametrize(("pack", "limit"), [(bytes, None), (gzip.compress, None), (bytes, 5)])
def test_with_newlines_no_wrong_number_is_imported(tmp_path, pack, limit):
    export(MODEL, "word2vec-binary", str(path := tmp_path / "v.bin"))
    assert read_vectors(str(path)).words == WORDS
    for place, model in accepted(path, pack, limit):
        assert np.array_equal(model.vectors, MODEL.vectors[:limit]), place
        assert respelt(model.words, WORDS[:limit]) <= 1


@pytest.mark.parametrize(("pack", "limit"), [(bytes, None), (bz2.compress, None), (bytes, 5)])
def test_without_newlines_a_shift_is_refused_unless_it_gives_ordinary_numbers(
    tmp_path, pack, limit
):
    keyed_vectors(MODEL).save_word2vec_format(str(path := tmp_path / "v.bin"), binary=True)
    size, missed = path.stat().st_size, 0
    for place, model in accepted(path, pack, limit):
        wrong = np.argwhere(model.vectors != MODEL.vectors[:limit])
        missed += bool(len(wrong))
        assert len(set(wrong[:, 0])) <= 1, place
        assert np.abs(model.vectors).max() < 1000, place
    assert missed < 0.05 * 2 * size


@pytest.mark.parametrize("name", ["v.bin.gz", "v.bin.bz2", "v.bin.zst", "v.bin.lz4"])
def test_damage_to_the_compressed_bytes_changes_no_number(tmp_path, name):
    export(MODEL, "word2vec-binary", str(path := tmp_path / name))
    for place, model in accepted(path):
        assert np.array_equal(model.vectors, MODEL.vectors), place


@pytest.mark.parametrize(
    ("writer", "pack", "limit"),
    [("fasttext", bytes, None), ("supervised", gzip.compress, 2), ("gensim", bytes, None)],
)
def test_a_fasttext_file_is_refused_unless_only_a_spelling_changed(tmp_path, writer, pack, limit):
    path, sizes = tmp_path / "v.bin", {"bucket": 11}
    if writer == "gensim":
        from gensim.models.fasttext import FastText, save_facebook_model

        theirs = FastText([WORDS[:4]] * 9, vector_size=4, workers=1, **sizes)
        save_facebook_model(theirs, str(path))
    else:
        fasttext = pytest.importorskip("fasttext")
        (tmp_path / "text").write_text(f"__label__x {' '.join(WORDS[:4])}\n" * 50)
        train = fasttext.train_supervised if writer == "supervised" else fasttext.train_unsupervised
        # With fewer threads, fastText leaves some of its matrix as it found it.
        sizes |= {"dim": 5, "minn": 2, "maxn": 3, "epoch": 1, "thread": 11, "verbose": 0}
        train(str(tmp_path / "text"), **sizes).save_model(str(path))
    sound = read_vectors(str(path), limit=limit)
    for place, model in accepted(path, pack, limit):
        same = [word == known for word, known in zip(model.words, sound.words, strict=True)]
        assert same.count(False) <= 1, place
        assert np.array_equal(model.vectors[same], sound.vectors[same]), place
        assert np.array_equal(model.subwords.vectors, sound.subwords.vectors), place
        assert np.array_equal(model.counts, sound.counts), place


def test_unusual_but_sound_vectors_are_imported(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((200, 10), np.float32)
    # Lengths by Zipf's law, as from an SVD of counts; a dead dimension; and rows for padding.
    vectors *= 1e6 / np.arange(1, 201, dtype=np.float32)[:, None] ** 2
    vectors[:, 3], vectors[7], vectors[8] = 1e-38, 0, 1e-30
    keyed = keyed_vectors(random_model(200, 10, vectors=vectors))
    keyed.save_word2vec_format(str(tmp_path / "v.bin"), binary=True)
    assert np.array_equal(read_vectors(str(tmp_path / "v.bin")).vectors, vectors)
