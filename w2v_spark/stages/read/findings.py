"""What a reader returns: the rows, and what it found wrong with them."""

from dataclasses import dataclass, field

from pyspark.sql import DataFrame

from w2v_spark.errors import UserError


@dataclass(frozen=True, eq=False)
class RowsRead:
    frame: DataFrame
    malformed_rows: int = 0
    warnings: list[str] = field(default_factory=list)


def tolerate(malformed: int, rows: int, max_share: float, fault: str, remedy: str) -> str:
    """The warning for a few malformed rows. More than `max_share` of all rows are refused."""
    finding = f"{malformed:,} of {rows:,} rows are malformed: {fault}. {remedy}"
    if malformed > max_share * rows:
        raise UserError(f"{finding}; or raise --max-malformed-share.")
    return f"{finding}."
