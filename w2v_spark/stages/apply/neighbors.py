"""The exact nearest words of every word, as a table."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from w2v_spark.core.arrays import Bools, Floats
from w2v_spark.core.text.buffers import to_arrow
from w2v_spark.model import Model
from w2v_spark.model.labels import labels_of
from w2v_spark.model.search import top_k, unit_rows
from w2v_spark.spark.cluster import task_slots
from w2v_spark.spark.share import share
from w2v_spark.stages.apply.bulk import BLOCK_NUMBERS, from_blocks

_BLOCK_WORDS = 1024
# A task compares about this many pairs at most, so that a lost one costs seconds.
_TASK_PAIRS = 1 << 33


class _Index(NamedTuple):
    unit: Floats
    labels: pa.RecordBatch
    allowed: Bools | None


def nearest_words(spark: SparkSession, model: Model, k: int, allowed: Bools | None) -> DataFrame:
    """`k` rows for each word: `word`, `rank` from 1, `neighbor`, `score`, and descriptions."""
    index = _Index(unit_rows(model.vectors), labels_of(model), allowed)
    size, slots = len(model), task_slots(spark)
    step = max(1, min(_BLOCK_WORDS, BLOCK_NUMBERS // (8 * k), size // slots))
    waves = 1 + size * size // (_TASK_PAIRS * slots)
    blocks = spark.range(0, size, step, min(slots * waves, -(-size // step)))

    def block(index: _Index, start: int) -> pa.RecordBatch:
        return _nearest(index, start, start + step, k)

    schema = from_arrow_schema(_nearest(index, 0, 0, k).schema)
    return from_blocks(share(spark, index), blocks, block, schema)


def _nearest(index: _Index, start: int, stop: int, k: int) -> pa.RecordBatch:
    queries = index.unit[start:stop]
    numbers = np.arange(len(queries))
    ids, scores = top_k(queries, index.unit, k, (numbers, start + numbers), index.allowed)
    askers, ranks = np.nonzero(ids >= 0)
    word = index.labels.take(to_arrow(start + askers))
    neighbor = index.labels.take(to_arrow(ids[askers, ranks]))
    columns = {
        "word": word["word"],
        "rank": to_arrow(ranks.astype(np.int32) + 1),
        "neighbor": neighbor["word"],
        "score": to_arrow(np.clip(scores[askers, ranks], -1, 1)),
    }
    for side, labels in (("word", word), ("neighbor", neighbor)):
        columns |= {f"{side}_{name}": labels[name] for name in labels.schema.names[1:]}
    return pa.RecordBatch.from_pydict(columns)
