import json
import unicodedata
from itertools import groupby

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2v_spark.core.text import batching
from w2v_spark.core.text.tokenizers import MAX_TOKEN_BYTES, Tokenizer
from w2v_spark.errors import UserError


def split(tokenizer, *rows):
    return tokenizer.tokenize_rows(pa.array(rows)).to_lists()


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't stop-over at 10.5!", ["don", "t", "stop", "over", "at", "10", "5"]),
        (unicodedata.normalize("NFD", "Thủ đô HÀ NỘI"), ["thủ", "đô", "hà", "nội"]),
        ("\ufeffa\u00a0b\u2014c\r\nd\u200be", list("abcde")),
        ("می\u200cخواهم \u200cx\u200d", ["می\u200cخواهم", "x"]),
        ("हिन्दी ΟΔΟΣ co\u00adop", ["हिन्दी", "οδος", "coop"]),
        ("a ❤\ufe0f 👩\u200d💻 b", ["a", "b"]),
    ],
)
def test_unicode_keeps_letters_marks_digits_and_inner_joiners(text, tokens):
    assert split(Tokenizer(), text) == [tokens]


@given(st.lists(st.text("aB1éĐ中 \t\n-_’\u00a0"), min_size=1))
def test_unicode_and_whitespace_agree_with_their_plain_definitions(rows):
    runs = [["".join(run) for kept, run in groupby(r.lower(), str.isalnum) if kept] for r in rows]
    assert split(Tokenizer(), *rows) == runs
    assert split(Tokenizer("whitespace"), *rows) == [row.split() for row in rows]


@given(st.lists(st.none() | st.binary()), st.sampled_from(["unicode", "delimiter", "chinese"]))
def test_any_bytes_give_a_sentence_a_row_of_valid_distinct_words(rows, name):
    block = Tokenizer(name).tokenize_rows(pa.array([b"cut off", *rows], pa.binary())[1:])
    block.words.validate(full=True)
    assert len(block.sentences) == len(rows)
    assert len(set(block.words.to_pylist()) - {""}) == len(block.words)


def test_delimiter_keeps_spaces_inside_names():
    rows = split(Tokenizer("delimiter"), "whole\u00a0milk, Rye bread ,,", None)
    assert rows == [["whole milk", "Rye bread"], []]


def test_token_arrays_are_taken_as_they_are():
    assert split(Tokenizer(), ["New York", None, "", "É!"], None) == [["New York", "É!"], []]


def test_a_query_is_spelt_as_in_the_vocabulary():
    assert Tokenizer().normalize(unicodedata.normalize("NFD", " Hà Nội")) == "hà_nội"
    assert Tokenizer(lowercase=False).normalize("Paris") == "Paris"
    assert Tokenizer("delimiter").normalize("whole  milk") == "whole milk"


def test_the_account_counts_what_is_dropped():
    rows = [b"The cat", None, b"...", b"x" * (MAX_TOKEN_BYTES + 1) + b" ok", b"a\xffb"]
    block, account = Tokenizer(stop_words=("THE",)).tokenize_corpus(pa.array(rows))
    assert block.to_lists() == [["cat"], ["ok"], ["a", "b"]]
    dropped = {"stop_tokens": 1, "overlong_tokens": 1, "unreadable_tokens": 1}
    assert +account == {"rows": 5, "empty_rows": 2} | dropped


def test_sentences_split_in_training_but_a_row_stays_one_for_embedding():
    tokenizer, text = Tokenizer(split_sentences=True), 'J. Doe paid 1.5. "Why?" 好。是'
    block, account = tokenizer.tokenize_corpus(pa.array([text, None]))
    assert block.to_lists() == [["j", "doe", "paid", "1", "5"], ["why"], ["好"], ["是"]]
    assert (account["rows"], account["empty_rows"]) == (2, 1)
    assert len(split(tokenizer, text)) == 1


def test_chinese_segments_both_scripts_alike_and_keeps_each():
    assert split(Tokenizer("chinese"), "我們在臺灣看電影，Café", "我们在台湾看电影") == [
        ["我們", "在", "臺灣", "看", "電影", "café"],
        ["我们", "在", "台湾", "看", "电影"],
    ]


def test_a_user_word_stays_whole_in_both_scripts_after_a_trip_through_json():
    stored = json.dumps(Tokenizer("chinese", user_words=("機器學習",)).to_json())
    tokenizer = Tokenizer.from_json(json.loads(stored))
    assert split(tokenizer, "機器學習", "机器学习") == [["機器學習"], ["机器学习"]]
    assert split(Tokenizer("chinese"), "機器學習") == [["機器", "學習"]]


def test_a_function_tokenizes_but_only_its_name_is_stored():
    tokenizer = Tokenizer("function", function=list, function_name="letters")
    assert split(tokenizer, "aB", None) == [["a", "B"], []]
    with pytest.raises(UserError, match="letters"):
        split(Tokenizer.from_json(tokenizer.to_json()), "ab")
    with pytest.raises(UserError, match="list of strings"):
        split(Tokenizer("function", function=str.lower), "ab")


@given(st.lists(st.lists(st.sampled_from(["a", "été", "中文"]), max_size=40), min_size=1))
def test_batches_are_bounded_and_lose_no_token_or_row(rows):
    column = pa.array([" ".join(row).encode() for row in rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "BATCH_BYTES", 32)
        batches = list(batching.bounded_batches([column[:2], column[2:]], " "))
    texts = [b" ".join(batch.to_pylist()) for batch, _ in batches]
    assert max(map(len, texts)) <= 32
    assert b" ".join(texts).decode().split() == [token for row in rows for token in row]
    assert sum(len(batch) for batch, continues in batches if not continues) == len(rows)
