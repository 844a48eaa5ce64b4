"""Recommendations in bulk: for every query of a table, or for every item on its own."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type

from w2v_spark.core.arrays import Floats, Ints
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.text.buffers import ids_among, strings, to_arrow, to_numpy
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.model.recommend import Recommender
from w2v_spark.model.recommend.queries import Query
from w2v_spark.model.recommend.rules import Rules
from w2v_spark.model.recommend.scored import BEST_SELLER, NO_VOTER
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.share import share
from w2v_spark.stages.apply.bulk import (
    BLOCK_NUMBERS,
    COMPUTED,
    check_free,
    from_blocks,
    lists_of,
    with_computed,
)
from w2v_spark.stages.apply.queries import Queries


class Lists(NamedTuple):
    """How a worker makes lists."""

    recommender: Recommender
    labels: pa.RecordBatch
    k: int
    rules: Rules


def bought_with(spark: SparkSession, lists: Lists) -> DataFrame:
    """`k` rows for each item: `word`, `rank`, `recommended`, `score`, `reason` and labels."""
    size, slots = len(lists.labels), task_slots(spark)
    step = max(1, min(1024, BLOCK_NUMBERS // (8 * lists.k), size // slots))

    def block(lists: Lists, start: int) -> pa.RecordBatch:
        ids = np.arange(start, min(start + step, size))
        askers, columns = _best(lists, Query(Sentences.from_lengths(ids, np.ones_like(ids))))
        own = lists.labels.take(to_arrow(ids[askers]))
        described = {f"word_{name}": own[name] for name in own.schema.names[1:]}
        return pa.RecordBatch.from_pydict({"word": own["word"], **described, **columns})

    blocks = spark.range(0, size, step, min(slots * (1 + size // 100_000), -(-size // step)))
    schema = from_arrow_schema(block(lists, size).schema)
    return from_blocks(share(spark, lists), blocks, block, schema)


def answer_queries(queries: Queries, lists: Lists) -> DataFrame:
    """Each row `k` times, with the columns of its recommendations, and `unknown_items`.

    A query that gets no recommendation keeps one row, in which that is null.
    """
    frame, spark = queries.frame, queries.frame.sparkSession
    kind = _answer(lists, pa.array([{"items": [lists.labels["word"][0].as_py()]}])).type
    check_free(frame, [*(field.name for field in kind["best"].type.value_type), "unknown_items"])
    parts = {"items": queries.items, "weights": queries.weights, "ages": queries.ages}
    source = sql.struct(*(part.alias(name) for name, part in parts.items() if part is not None))
    # Scoring a basket costs far more than reading it, so even one small file is spread out.
    spread = frame.repartition(max(task_slots(spark), len(lists.labels) // 1000))
    shared = share(spark, lists)
    answered = with_computed(spread, source, from_arrow_type(kind), shared, _answer, 8 * lists.k)
    found = sql.col(COMPUTED)
    unknown = sql.array_distinct(found["unknown_items"]).alias("unknown_items")
    return answered.select("*", sql.inline_outer(found["best"]), unknown).drop(COMPUTED)


def _answer(lists: Lists, queries: pa.Array) -> pa.Array:
    parts = dict(zip((field.name for field in queries.type), queries.flatten(), strict=True))
    items = parts["items"].flatten()
    owners = to_numpy(pc.list_parent_indices(parts["items"]))
    # Each item is tokenized alone, so that a blank one is dropped together with its weight.
    block = Tokenizer("tokens").tokenize_rows(lists_of(np.ones(len(items), np.int64), items))
    filled = np.flatnonzero(block.sentences.lengths)
    ids = ids_among(lists.labels["word"].cast(block.words.type), block.words)[block.sentences.ids]
    voting, unknown = filled[ids >= 0], filled[ids < 0]
    ids, weights, ages = ids[ids >= 0], None, None
    if "weights" in parts:
        weights = _checked_weights(parts["weights"].flatten(), items)[voting]
        has_votes = np.bincount(owners[voting], weights, len(queries))[owners[voting]] > 0
        ids, voting, weights = ids[has_votes], voting[has_votes], weights[has_votes]
    if "ages" in parts:
        ages = to_numpy(parts["ages"].flatten())[voting].astype(np.int64)

    def per_query(numbers: Ints) -> Ints:
        return np.bincount(numbers, minlength=len(queries))

    baskets = Sentences.from_lengths(ids, per_query(owners[voting]))
    askers, columns = _best(lists, Query(baskets, weights, ages))
    best = lists_of(per_query(askers), pc.make_struct(*columns.values(), field_names=list(columns)))
    names = lists_of(per_query(owners[unknown]), items.take(to_arrow(unknown)).cast(pa.string()))
    return pa.StructArray.from_arrays([best, names], ["best", "unknown_items"])


def _checked_weights(column: pa.Array, items: pa.Array) -> Floats:
    weights: Floats = np.where(to_numpy(column.is_valid()), to_numpy(column), np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        weight = weights[bad[0]]
        shown = "is missing or no number" if np.isnan(weight) else f"is {weight:g}"
        raise UserError(
            f"The weight of {items[int(bad[0])].as_py()!r:.80} {shown}, and must be 0 or more. "
            "Correct such rows, or leave them out with --where."
        )
    return weights


def _best(lists: Lists, query: Query) -> tuple[Ints, dict[str, pa.Array]]:
    """A row for each recommendation: the number of its basket, and its columns."""
    ids, scores, reasons = lists.recommender.rank(query, lists.k, lists.rules)
    askers, ranks = np.nonzero(ids >= 0)
    best = lists.labels.take(to_arrow(ids[askers, ranks]))
    voters, places = np.unique(reasons[askers, ranks], return_inverse=True)
    named = lists.labels["word"].take(to_arrow(voters[voters != NO_VOTER]))
    if len(named) < len(voters):
        named = pa.concat_arrays([strings([BEST_SELLER]).cast(named.type), named])
    return askers, {
        "rank": to_arrow(ranks.astype(np.int32) + 1),
        "recommended": best["word"],
        **{f"recommended_{name}": best[name] for name in best.schema.names[1:]},
        "score": to_arrow(scores[askers, ranks]),
        "reason": named.take(to_arrow(places)),
    }
