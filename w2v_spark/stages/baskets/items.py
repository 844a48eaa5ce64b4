"""The names and categories of items, from a table of their own or from the order lines."""

import logging
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.stages.baskets.grouping import id_column
from w2v_spark.stages.read.source import read_source

if TYPE_CHECKING:
    from w2v_spark.settings import Settings

log = logging.getLogger(__name__)


def find_descriptions(lines: DataFrame, settings: "Settings") -> DataFrame | None:
    """`word`, then `name`, `category` or both. A word may have many rows."""
    columns = {"name": settings.name_column, "category": settings.category_column}
    table, key = lines, settings.item_column or ""
    if source := settings.item_source:
        try:
            table = read_source(lines.sparkSession, source)
        except UserError as error:
            raise UserError(f"In --item-table: {error}") from None
        present = [name.strip().lower() for name in table.columns]
        key = key if key.strip().lower() in present else table.columns[0]
        columns = {
            role: name or (role if role in present else None) for role, name in columns.items()
        }
        if not any(columns.values()):
            raise UserError(
                "--item-table has no column 'name' or 'category'. Set --name-column or "
                f"--category-column to one of {', '.join(map(repr, table.columns[:50]))}."
            )
    described = [
        id_column(table, name, f"--{role}-column").alias(role)
        for role, name in columns.items()
        if name
    ]
    if not described:
        return None
    return table.select(id_column(table, key, "--item-column").alias("word"), *described)


def item_table(descriptions: DataFrame, model: Model) -> pa.Table:
    """A row for each described word of the model, with the value that most of its rows give."""
    roles = descriptions.columns[1:]
    words = descriptions.sparkSession.createDataFrame([(model.words,)], "words array<string>")
    known = descriptions.join(words.select(sql.explode("words").alias("word")), "word", "semi")
    votes = known.unpivot("word", list(roles), "role", "value").dropna()
    tallies = votes.groupBy("word", "role", "value").agg((-sql.count("*")).alias("rank"))
    ranked = sql.struct("rank", "value")
    winners = (sql.min(sql.when(tallies.role == r, ranked))["value"].alias(r) for r in roles)
    rows = tallies.groupBy("word").agg(*winners).collect()
    schema = pa.schema(dict.fromkeys(descriptions.columns, pa.string()))
    table = pa.Table.from_pylist([row.asDict() for row in rows], schema)
    if model.items is not None:
        earlier = model.items.cast(pa.schema(dict.fromkeys(model.items.column_names, pa.string())))
        earlier = earlier.filter(pc.invert(pc.is_in(earlier["word"], table["word"])))
        table = pa.concat_tables([table, earlier], promote_options="default")
    if not rows:
        log.warning(
            "No item has a name or a category. In --item-table, the ids must be in a column named "
            "as --item-column, or in the first, and be written as in the baskets."
        )
    elif missing := len(model) - len(table):
        log.info("%s of %s items have no description", f"{missing:,}", f"{len(model):,}")
    return table.sort_by("word")
