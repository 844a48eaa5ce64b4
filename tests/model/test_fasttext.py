"""Imports of what the real fastText saved."""

import gzip
import os
import struct

import numpy as np
import pytest

from w2v_spark import UserError, load
from w2v_spark.model.formats.importing import read_vectors

fasttext = pytest.importorskip("fasttext")

SEEN = ["walking", "walked", "a", "Paris", "tiếng_việt", "汉字", "😀", "naïve"]
UNSEEN = ["walks", "z", "Parisian", "tiếng", "汉语", "😀😀", "x" * 300]


def trained(folder, supervised=False, **options):
    random = np.random.default_rng(0)
    lines = (f"__label__{n % 2} {' '.join(random.choice(SEEN, 6))}\n" for n in range(200))
    (folder / "text").write_text("".join(lines))
    train = fasttext.train_supervised if supervised else fasttext.train_unsupervised
    # fastText fills only a tenth of its matrix for each thread, and leaves the rest as it found it.
    shape = {"dim": 6, "epoch": 1, "minCount": 1, "bucket": 997, "thread": 11, "verbose": 0}
    theirs = train(str(folder / "text"), **shape | options)
    theirs.save_model(str(folder / "model.bin"))
    return theirs, folder / "model.bin"


@pytest.mark.parametrize(
    "options", [{}, {"minn": 1, "maxn": 2}, {"supervised": True, "minn": 2, "maxn": 4}]
)
def test_seen_and_unseen_words_have_fasttexts_vectors(tmp_path, run_cli, options):
    theirs, path = trained(tmp_path, **options)
    assert run_cli("import", path, "--output", tmp_path / "model", "--subwords")[0] == 0
    ours = load(tmp_path / "model")
    words, counts = theirs.get_words(include_freq=True)
    assert (ours.words, ours.counts.tolist()) == (words, counts.tolist())
    for word in (*words, *UNSEEN):
        assert theirs[word].any()
        np.testing.assert_allclose(ours.vector(word), theirs[word], atol=1e-6, err_msg=word)


@pytest.mark.parametrize("options", [{"maxn": 0}, {"supervised": True, "wordNgrams": 2}])
def test_a_model_without_character_ngrams_knows_only_its_words(tmp_path, options):
    theirs, path = trained(tmp_path, **options)
    ours = read_vectors(str(path))
    assert np.array_equal(ours.vectors, [theirs[word] for word in theirs.words])
    with pytest.raises(UserError, match="not in the vocabulary"):
        ours.vector("walks")


def test_a_limit_takes_the_first_words_of_a_compressed_file_and_every_ngram(tmp_path):
    theirs, path = trained(tmp_path)
    (tmp_path / "model.bin.gz").write_bytes(gzip.compress(path.read_bytes()))
    ours = read_vectors(f"{path}.gz", limit=3)
    assert ours.words == theirs.words[:3]
    for word in (*ours.words, "walks"):
        np.testing.assert_allclose(ours.vector(word), theirs[word], atol=1e-6)


def test_a_quantized_or_cut_file_is_refused(tmp_path):
    theirs, path = trained(tmp_path, supervised=True, minn=2, maxn=4)
    for size in (10_000, 150, 70, 6):
        os.truncate(path, size)
        with pytest.raises(UserError, match=r"cut short .* Copy it again"):
            read_vectors(str(path))
    theirs.quantize()
    theirs.save_model(str(path))
    with pytest.raises(UserError, match=r"quantized .* Import the \.bin"):
        read_vectors(str(path))


def test_a_file_of_2016_gives_what_gensim_reads(tmp_path):
    from gensim.models.fasttext import load_facebook_vectors

    words, buckets, dim = ["</s>", "river", "bridge", "tea"], 20, 4
    content = struct.pack("<12id", dim, 5, 5, 1, 5, 1, 2, 2, buckets, 3, 6, 100, 1e-4)
    content += struct.pack("<3iq", 4, 4, 0, 100)
    content += b"".join(word.encode() + struct.pack("<xqx", 50 - n) for n, word in enumerate(words))
    for rows in (len(words) + buckets, len(words)):
        values = np.random.default_rng(rows).standard_normal((rows, dim), np.float32)
        content += struct.pack("<2q", rows, dim) + values.tobytes()
    (path := tmp_path / "old.bin").write_bytes(content)
    ours, theirs = read_vectors(str(path)), load_facebook_vectors(str(path))
    assert ours.words == words
    assert np.allclose(
        ours[["river", "tea", "rivers"]], theirs[["river", "tea", "rivers"]], atol=1e-6
    )
