"""The account of the input: its figures, and the mistakes that they point to."""

import logging
from typing import TYPE_CHECKING

from w2v_spark.core.text.tokenizers import MAX_TOKEN_BYTES, Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.stages.corpus.count import WordCounts

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)

_COUNTED = (
    "rows",
    "empty_rows",
    "sentences",
    "tokens",
    "distinct_words",
    "stop_tokens",
    "overlong_tokens",
    "unreadable_tokens",
)


def settle_account(
    census: WordCounts, tokenizer: Tokenizer, settings: "Settings"
) -> dict[str, int]:
    """Log the figures and return them, or refuse a corpus that cannot be what the user meant."""
    figures = {name: census.account[name] for name in _COUNTED}
    figures["kept_tokens"] = int(census.vocabulary.counts.sum())
    _check_encoding(figures, settings.max_unreadable_share)
    if figures["tokens"]:
        log.info(
            f"Read {figures['rows']:,} rows ({figures['empty_rows']:,} empty) and "
            f"{figures['tokens']:,} tokens. Kept {len(census.vocabulary):,} of "
            f"{figures['distinct_words']:,} words: "
            f"{figures['kept_tokens'] / figures['tokens']:.1%} of the tokens."
        )
    for doubt in _doubts(figures, census.account["unsegmented_tokens"], tokenizer):
        log.warning(doubt)
    if len(census.vocabulary) < 2:
        raise UserError(_too_few_words(figures, census, settings.min_count))
    return figures


def _check_encoding(figures: dict[str, int], max_share: float) -> None:
    unreadable = figures["unreadable_tokens"]
    finding = f"{unreadable:,} of {max(figures['tokens'], unreadable):,} tokens have invalid bytes"
    remedy = "Save the input as UTF-8, or give its --encoding, such as UTF-16, windows-1252 or Big5"
    if unreadable > max_share * max(figures["tokens"], unreadable):
        raise UserError(
            f"{finding}. {remedy}. If it is only damaged, raise --max-unreadable-share."
        )
    if unreadable:
        log.warning("%s. If that is more than stray damage: %s.", finding, remedy)


def _doubts(figures: dict[str, int], unsegmented: int, tokenizer: Tokenizer) -> list[str]:
    tokens, overlong = figures["tokens"], figures["overlong_tokens"]
    checks = {
        f"Skipped {overlong:,} tokens over the limit of {MAX_TOKEN_BYTES:,} bytes.": overlong,
        f"{unsegmented:,} tokens look like whole clauses of a script without spaces. For Chinese, "
        "use --tokenizer chinese; segment Japanese or Thai beforehand.": (
            tokenizer.name in ("unicode", "whitespace") and unsegmented > 0.05 * tokens
        ),
        "Most rows are empty or null. Check --text-column.": (
            tokens and figures["empty_rows"] > 0.6 * figures["rows"]
        ),
        "Most sentences are a single token, and teach nothing. Check --text-column and "
        "--tokenizer.": tokens < 1.5 * figures["sentences"],
        "Most tokens were dropped. Lower --min-count, raise --max-vocab or check --tokenizer.": (
            0 < figures["kept_tokens"] < 0.5 * tokens
        ),
    }
    return [doubt for doubt, applies in checks.items() if applies]


def _too_few_words(figures: dict[str, int], census: WordCounts, min_count: int) -> str:
    seen = f"{figures['tokens']:,} tokens in {figures['rows']:,} rows"
    seen += f", and the highest count is {census.highest_count:,}"
    if figures["overlong_tokens"] and not figures["tokens"]:
        return f"Every token is over the limit of {MAX_TOKEN_BYTES:,} bytes. Check --tokenizer."
    if not figures["tokens"]:
        return f"The input is empty: {seen}. Check --input, --text-column and --where."
    if figures["distinct_words"] < 2:
        return f"The input has only one word: {seen}. Check --text-column and --tokenizer."
    return (
        f"{'Only one' if len(census.vocabulary) else 'No'} word reaches --min-count {min_count}, "
        f"and training needs two: the input has {seen}. Lower --min-count, or give more text."
    )
