import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from w2v_spark import Settings
from w2v_spark.model import recording
from w2v_spark.model.recording import digest, is_digest, recorded_location, recorded_settings

SECRET = "hunter2"


@pytest.fixture
def quick_digests(monkeypatch):
    monkeypatch.setattr(recording, "_slow_hash", lambda text: "abcdef")


def recorded(**values):
    return recorded_settings(dict(Settings(**values)))


def test_every_setting_is_classified_exactly_once():
    kinds = (recording.AS_GIVEN, recording.LOCATIONS, recording.READER_OPTIONS, recording.DIGESTED)
    counts = {name: sum(name in kind for kind in kinds) for name in Settings.model_fields}
    assert {name: count for name, count in counts.items() if count != 1} == {}


def test_a_setting_that_is_not_known_is_recorded_as_a_digest():
    assert is_digest(recorded_settings({"pin": 1234})["pin"])


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("s3a://KEYID:hun/ter+2@bucket/path", "s3a://bucket/path"),
        ("https://hunter2@host/corpus.txt", "https://host/corpus.txt"),
        ("ftp://me@example.com:hun@ter2@host/a", "ftp://host/a"),
        ("s3://bucket/m?endpoint_override=host:9000&unheard_of=hunter2", "s3://bucket/m"),
        ("sc://host:15002/;x-aws-proxy-auth=hunter2;use_ssl=true", "sc://host:15002/"),
        ("sc://host/;user_id=hunter2@example.com", "sc://host/"),
        ("abfss://box@shop.dfs.core.windows.net/a?sv=1", "abfss://box@shop.dfs.core.windows.net/a"),
        ("jdbc:sqlserver://host;pwd=hunter2", "jdbc:sqlserver://host"),
        ("https://host/a#hunter2", "https://host/a"),
        ("host/;token=hunter2", "host/"),
    ],
)
def test_a_location_loses_its_login_and_its_parameters(location, expected):
    assert recorded_location(location) == expected


@pytest.mark.parametrize(
    "location",
    [
        *("corpus/part-?.txt", "/data/R&D/#1@home", "local[*]", "hdfs:///data/day=1"),
        *("hdfs://namenode:8020/data", "k8s://https://host:443", "s3a://bucket/me@example.com/a"),
    ],
)
def test_a_harmless_location_is_recorded_as_it_is(location):
    assert recorded_location(location) == location


_NOISE = st.text(string.punctuation + "a1", max_size=4)


@pytest.mark.usefixtures("quick_digests")
@pytest.mark.parametrize(
    "form",
    [
        *("s3a://key:{}@bucket/path", "k8s://https://me:{}@host:443", "me:{}@host/path"),
        *("sc://host:1/;auth={}", "s3://bucket?a=1&b={}", "s3://a/x,s3://key:{}@b/y"),
    ],
)
def test_a_secret_of_any_characters_is_never_recorded(form):
    @given(_NOISE, _NOISE, _NOISE)
    def check(before, between, after):
        kept = recorded_location(form.format(f"{before}HUN{between}TER{after}"))
        assert "HUN" not in kept
        assert "TER" not in kept
        assert recorded_location(kept) == kept

    check()


def test_no_setting_that_may_hold_a_secret_is_recorded_in_clear():
    uri = f"s3a://KEYID:{SECRET}@bucket/path?anything={SECRET}"
    places = recording.LOCATIONS & Settings.model_fields.keys() - {"min_scores"}
    options = dict.fromkeys(("pwd", "passphrase", "fs.azure.account.key.x", "url", uri), SECRET)
    given = dict(Settings()) | dict.fromkeys(places, uri)
    given |= dict.fromkeys(recording.READER_OPTIONS, options | {"multiLine": "true"})
    given |= {"min_scores": {uri: 0.5}, "where": f"email = '{SECRET}@example.com'"}

    found = recorded_settings(given)

    assert SECRET not in json.dumps(found)
    assert (found["output"], found["min_scores"]) == ("s3a://bucket/path", {found["output"]: 0.5})
    assert found["reader_options"]["multiLine"] == "true"
    assert recorded_settings(found) == found


def test_what_shapes_the_tokens_is_recorded_as_it_is():
    given = {
        "token_pattern": r"https?://\w+:\w+@\w+|[?&]key=\w+|\w+",
        "stop_words": ["?token=a", "ftp://a:b@c"],
        "phrase_connectors": [";password=b"],
        "text_column": "secret_key",
    }
    assert given.items() <= recorded(**given).items()


def test_a_tokenizer_function_is_recorded_by_its_name():
    assert recorded(tokenizer=str.split)["tokenizer"] == "str.split"


def test_a_digest_stays_the_same_and_tells_values_apart():
    # Stored checkpoints are matched by it.
    assert digest("day = 1") == "digest-eabf80"
    assert digest("day = 2") != digest("day = 1")
