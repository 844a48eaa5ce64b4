"""A stored model of made-up vectors, whose tokenizer needs format version 2. Never remake it."""

from pathlib import Path

from w2v_spark import load


def test_the_tokenizers_later_options_load_and_apply():
    model = load(Path(__file__).with_name("format-2"))
    assert (model.manifest["format_version"], model.words) == (2, ["c++", "hòa", "don", "tea"])
    # The pattern keeps `C++`, the spellings mend the next word, and `don t` is a stop phrase.
    assert model.embed("Ｃ++ hoà don t").tolist() == [0.5, 0.5, 0, 0]
