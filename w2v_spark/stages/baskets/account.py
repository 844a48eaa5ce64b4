"""The account of baskets: above all, signs that an id stands for "unknown"."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyspark.sql import Column, Row
from pyspark.sql import functions as sql

from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.stages.corpus.account import doubtful_ids, log_commonest, pieces_of_lists
from w2v_spark.stages.corpus.count import WordCounts
from w2v_spark.stages.read.placeholders import PLACEHOLDERS, leaving_out

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

# A basket is outsize with this share of all lines, and this many times the others' mean.
_OUTSIZE_SHARE = 0.05
_OUTSIZE_RATIO = 20


def account_for_items(settings: "Settings", census: WordCounts, _: Tokenizer) -> Iterator[str]:
    log_commonest(census.vocabulary, "items")
    remedy = ', or as ["a", "b"] or a,b; and quote an id that holds the --delimiter'
    yield from pieces_of_lists(census.vocabulary, 0.01, remedy)
    columns = [settings.item_column] if settings.item_column else []
    yield from doubtful_ids(census.vocabulary, "item", columns, settings.where)


def placeholder_lines(ids: Column) -> Column:
    """The aggregate for `warn_of_placeholders`, over the order lines."""
    # Lowering the case is slow, and most ids end in a digit, as only these placeholders do.
    numbers = [text for text in PLACEHOLDERS if text[-1:].isdigit()]
    is_word = ~sql.substring(ids, -1, 1).between("0", "9")
    placeholder = sql.when(ids.isin(*numbers) | is_word & sql.lower(ids).isin(*PLACEHOLDERS), ids)
    return sql.struct(
        sql.count(placeholder).alias("lines"),
        sql.min(placeholder).alias("first"),
        sql.max(placeholder).alias("last"),
    )


def warn_of_placeholders(found: Row, lines: int, column: str, where: str | None) -> None:
    if found.lines:
        ids = sorted({found.first, found.last})
        log.warning(
            "%s of %s order lines have a basket id such as %s, which seems to mean that it is "
            "unknown. They are grouped as if one buyer had chosen them all. Leave them out with %s",
            *(f"{found.lines:,}", f"{lines:,}", " or ".join(map(repr, ids))),
            leaving_out([column], ids, where),
        )


def largest_baskets() -> Column:
    """The aggregate for `account_for_largest`, over baskets with a `key`, `items` and `lines`."""
    return sql.struct(
        sql.max(sql.struct(sql.size("items").alias("size"), "key")).alias("by_items"),
        sql.max(sql.struct(sql.col("lines").alias("size"), "key")).alias("by_lines"),
    )


def account_for_largest(largest: Row, figures: dict[str, int], settings: "Settings") -> str:
    """The words for the largest basket. Warns if one id has far too many lines to be a buyer's."""
    size = f"has {largest.by_items.size:,} items"
    if not settings.basket_column:
        return f"the largest {size}"

    def id_of(key: str) -> str:
        """A session's key is its user's id, an @ and its start."""
        return key.rpartition("@")[0] if settings.session_gap else key

    lines, culprit = largest.by_lines.size, id_of(largest.by_lines.key)
    usual = (figures["order_lines"] - lines) / max(figures["baskets"] - 1, 1)
    is_outsize = lines >= max(_OUTSIZE_SHARE * figures["order_lines"], _OUTSIZE_RATIO * usual)
    if is_outsize and figures["baskets"] > 1 and culprit.lower() not in PLACEHOLDERS:
        log.warning(
            "One basket of %r has %s of the %s order lines. If that id stands for guests or for a "
            "robot, leave it out with %s",
            *(culprit, f"{lines:,}", f"{figures['order_lines']:,}"),
            leaving_out([settings.basket_column], [culprit], settings.where),
        )
    return f"the largest, {id_of(largest.by_items.key)!r:.80}, {size}"
