"""Taking the words under `--min-count` out of a text model that was stored with them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from w2v_spark.core.text.buffers import strings, to_numpy
from w2v_spark.core.text.phrases import Phrases
from w2v_spark.core.text.sketch import Sketch

# The names of a model's tables for the items that wait by name, and for the words that wait hashed.
WAITING, WAITING_SKETCH = "waiting", "waiting_sketch"


def without_rare_words(fields: dict[str, Any], min_count: int) -> dict[str, Any]:
    """A text model's fields, with its waiting words hashed and no phrase that names a rare word."""
    tables = dict(fields.get("tables", {}))
    if (named := tables.pop(WAITING, None)) is not None:
        words = named["word"].cast(pa.large_string()).combine_chunks()
        sketch = Sketch.of(words, to_numpy(named["count"]).astype(np.int64), min_count)
        tables[WAITING_SKETCH] = sketch.to_table()
    changes: dict[str, Any] = {"tables": tables}
    if (phrases := fields.get("phrases")) is not None:
        changes["phrases"] = _without_rare_parts(phrases, fields["words"], min_count)
    return fields | changes


def _without_rare_parts(phrases: Phrases, words: list[str] | pa.Array, min_count: int) -> Phrases:
    table = phrases.table
    is_rare = to_numpy(table["count"]) < min_count
    if not is_rare.any():
        return phrases
    known = words.cast(pa.large_string()) if isinstance(words, pa.Array) else strings(words)
    phrase, first, last = (
        to_numpy(pc.is_in(table[name].cast(pa.large_string()), known))
        for name in ("phrase", "first", "last")
    )
    return Phrases(table.filter(~is_rare | phrase | (first & last)))
