"""Signs that rows hold markup, which a tokenizer would turn into words."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from w2v_spark.core.text.buffers import strings
from w2v_spark.core.text.tokenizers import holds_lists

# Enough rows of each batch to estimate a share, and few enough to take no time.
_SAMPLED_ROWS = 200
_SAMPLED_BYTES = 2000
_SIGNS = {
    "json_rows": r'^\s*\[?\{\s*"[^"]*"\s*:',
    "document_rows": r"(?i)^\s*<(doc |\?xml |!doctype |html[ >])",
    # Not <unk>, <s> or </s>, which prepared corpora have on purpose.
    "tagged_rows": r"""(?i)</([a-rt-z]|[a-z][\w:]+)>|<[a-z][\w:]* [\w:-]+=["']|<br ?/?>""",
    "escaped_rows": r"\\u[0-9a-fA-F]{4}|\\x[c-f][0-9a-f]\\x|&(amp|lt|gt|quot|nbsp|#\d+);",
}


def count_markup(column: pa.Array) -> Counter[str]:
    """The number of `sampled_rows` at the start of the column, and of those with each sign."""
    rows = column.slice(0, _SAMPLED_ROWS).drop_null()
    if holds_lists(rows):
        tokens = rows.cast(pa.large_list(pa.large_binary()))
        rows = pc.binary_join(tokens, strings([" "]).cast(pa.large_binary())[0]).drop_null()
    starts = pc.binary_slice(rows.cast(pa.large_binary()), 0, _SAMPLED_BYTES)
    found = {
        sign: len(starts.filter(pc.match_substring_regex(starts, pattern)))
        for sign, pattern in _SIGNS.items()
    }
    return Counter(found | {"sampled_rows": len(starts)})
