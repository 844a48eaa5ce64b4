"""Opening what earlier releases stored: model folders, pickles and the runs in checkpoints.

Everything is brought up to date as it is read, so no other module knows of an older format.

    format 1   releases 0.1.0 and 0.2.0
    format 2   release 0.2.0, for a tokenizer with spellings, a token pattern or stop phrases
    format 3   settings are recorded by `recording`, and text keeps no word under `--min-count`

A pickle also names the modules of its classes, so those names must stay importable. The pickles in
tests/released show which they are.
"""

from collections.abc import Mapping
from typing import Any

from w2v_spark.model.manifest import FORMAT_VERSION, Json, Manifest
from w2v_spark.model.rare_words import without_rare_words
from w2v_spark.model.recording import recorded_settings

_USUAL_MIN_COUNT = 5


def upgraded_manifest(stored: Mapping[str, Any]) -> Manifest:
    """The record of a stored `manifest.json`. Its `format_version` stays that of the folder."""
    record = Manifest.from_json(stored)
    if record.format_version == FORMAT_VERSION:
        return record
    # Release 0.1.0 saved the checksums of a model that it had loaded, beside new files.
    if record.checksums.get("published") != record.published:
        record = record.changed(checksums={})
    return record.changed(settings=_unedited(record.settings)).sanitized()


def upgraded_fields(fields: Json, version: int | None) -> Json:
    """The fields of a model that was stored in this format, as today's `Contents` takes them."""
    if version == FORMAT_VERSION:
        return fields
    record = upgraded_manifest(fields.get("manifest", {}))
    # A model that was put together in Python has no settings. If it has a table of items, it is
    # taken to be of baskets.
    if not (record.is_of_baskets if record.settings else fields.get("items") is not None):
        fields = without_rare_words(fields, record.settings.get("min_count", _USUAL_MIN_COUNT))
    fields = _without_stale_marks(fields)
    return fields | {"manifest": record.to_json()}


def earlier_defaults(settings: Mapping[str, Any], version: int | None) -> Json:
    """The settings of a stored run that were defaults in its release, and no longer are."""
    had_default = version != FORMAT_VERSION and settings.get("min_count") == _USUAL_MIN_COUNT
    return {"min_count": _USUAL_MIN_COUNT} if had_default else {}


def unpickled_fields(state: Json, names: set[str]) -> Json:
    """The fields in a pickle. An old one has no version, lacks some fields, and may have caches."""
    fields = {name: state[name] for name in names & state.keys()}
    return upgraded_fields(fields, state.get("format_version"))


def upgraded_run(stored: Json) -> Json:
    """The identity of the run that wrote a checkpoint, with its settings as they are recorded."""
    if stored.get("format_version") == FORMAT_VERSION:
        return stored
    return stored | {"settings": recorded_settings(_unedited(stored["settings"]))}


def _without_stale_marks(fields: Json) -> Json:
    """An update by release 0.1.0 kept the marks of inferred items, though it trained them."""
    items = fields.get("items")
    if items is None or "inferred" not in items.column_names:
        return fields
    counts, marked = fields["counts"], items["inferred"].to_pylist().count(True)
    is_stale = counts[len(counts) - marked :].any()
    return fields | {"items": items.drop_columns("inferred")} if is_stale else fields


def _unedited(settings: Json) -> Json:
    """Formats 1 and 2 cut what looked like a password out of any text. Such text is left out."""

    def is_suspect(name: str) -> bool:
        value = settings.get(name)
        return isinstance(value, str) and ("://" in value or "***" in value)

    suspects = set(filter(is_suspect, ("where", "token_pattern")))
    return {name: value for name, value in settings.items() if name not in suspects}
