"""Recommendations in bulk: for every basket of a table, or for every item on its own."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type
from pyspark.sql.types import StructField

from w2v_spark.core.arrays import Ints, offsets_of
from w2v_spark.core.sentences import Sentences
from w2v_spark.core.text.buffers import places_in, to_arrow
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.model import Model
from w2v_spark.model.recommend import Recommender
from w2v_spark.stages.apply.bulk import BLOCK_NUMBERS, from_blocks, labels_of, with_computed

_ANSWER = "_w2v_answer"


class _Index(NamedTuple):
    recommender: Recommender
    labels: pa.RecordBatch


def bought_with(
    spark: SparkSession, model: Model, k: int = 10, popularity: float | None = None
) -> DataFrame:
    """`k` rows for each item: `word`, `rank` from 1, `recommended`, `score`, and descriptions."""
    index = _Index(Recommender.of(model, popularity), labels_of(model))
    size, slots = len(model), spark.sparkContext.defaultParallelism
    step = max(1, min(1024, BLOCK_NUMBERS // (8 * k), size // slots))

    def block(index: _Index, start: int) -> pa.RecordBatch:
        ids = np.arange(start, min(start + step, size))
        askers, columns = _best(index, Sentences.from_lengths(ids, np.ones_like(ids)), k)
        own = index.labels.take(to_arrow(ids[askers]))
        described = {f"word_{name}": own[name] for name in own.schema.names[1:]}
        return pa.RecordBatch.from_pydict({"word": own["word"], **described, **columns})

    blocks = spark.range(0, size, step, min(slots * (1 + size // 100_000), -(-size // step)))
    schema = from_arrow_schema(block(index, size).schema)
    return from_blocks(spark.sparkContext.broadcast(index), blocks, block, schema)


def complete_baskets(
    frame: DataFrame, items: Column, model: Model, k: int = 10, popularity: float | None = None
) -> DataFrame:
    """Each row `k` times, with `rank`, `recommended`, `score`, descriptions and `unknown_items`.

    A basket with no known item keeps one row, in which the recommendation is null.
    """
    index = _Index(Recommender.of(model, popularity), labels_of(model))

    def answer(index: _Index, column: pa.Array) -> pa.Array:
        block = Tokenizer("tokens").tokenize_rows(column)
        ids = places_in(block.words, index.labels["word"].cast(block.words.type))
        askers, columns = _best(index, block.sentences.translate(ids), k)
        unknown = block.sentences.keep_tokens(ids[block.sentences.ids] < 0)
        names = block.words.take(to_arrow(unknown.ids)).cast(pa.string())
        counts = np.bincount(askers, minlength=len(column))
        best = pc.make_struct(*columns.values(), field_names=list(columns))
        lists = [_lists(counts, best), _lists(unknown.lengths, names)]
        return pa.StructArray.from_arrays(lists, ["best", "unknown_items"])

    kind = answer(index, pa.array([[model.words[0]]])).type
    added = {*(field.name for field in kind["best"].type.value_type), "unknown_items"}
    if taken := added & set(map(str.lower, frame.columns)):
        raise UserError(f"The input already has a column '{min(taken)}'. Rename or drop it.")
    context, field = frame.sparkSession.sparkContext, StructField(_ANSWER, from_arrow_type(kind))
    # Scoring a basket costs far more than reading it, so even one small file is spread out.
    spread = frame.repartition(max(context.defaultParallelism, len(model) // 1000))
    answered = with_computed(spread, items, field, context.broadcast(index), answer, 8 * k)
    found = answered[_ANSWER]
    unknown = found["unknown_items"].alias("unknown_items")
    return answered.select("*", sql.inline_outer(found["best"]), unknown).drop(_ANSWER)


def _best(index: _Index, baskets: Sentences, k: int) -> tuple[Ints, dict[str, pa.Array]]:
    """A row for each recommendation: the number of its basket, and its columns."""
    ids, scores = index.recommender.rank(baskets, k)
    askers, ranks = np.nonzero(ids >= 0)
    best = index.labels.take(to_arrow(ids[askers, ranks]))
    return askers, {
        "rank": to_arrow(ranks.astype(np.int32) + 1),
        "recommended": best["word"],
        **{f"recommended_{name}": best[name] for name in best.schema.names[1:]},
        "score": to_arrow(scores[askers, ranks]),
    }


def _lists(lengths: Ints, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(to_arrow(offsets_of(lengths).astype(np.int32)), values)
