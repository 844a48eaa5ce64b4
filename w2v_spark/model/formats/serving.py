"""What a vector index needs to recommend by the votes of the vectors. See docs/serving.md."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from w2v_spark.core.text.buffers import to_arrow
from w2v_spark.errors import UserError
from w2v_spark.model.columns import vector_column
from w2v_spark.model.labels import labels_of
from w2v_spark.model.model import Model
from w2v_spark.model.recommend.votes import Votes
from w2v_spark.storage.outputs import whole_file

log = logging.getLogger(__name__)

_BLOCK_ITEMS = 1 << 14


def export_serving(
    model: Model,
    output: str,
    limit: int | None = None,
    history: bool = False,
    overwrite: bool = True,
) -> None:
    """Write one Parquet file of the first `limit` items, scored for baskets or for histories."""
    if limit is not None and limit < 1:
        raise UserError(f"--limit cannot be {limit}. Export 1 item or more.")
    votes, labels = Votes.of(model, history=history), labels_of(model)
    size = min(len(model), limit or len(model))

    def block(start: int, stop: int) -> pa.RecordBatch:
        rows = np.arange(start, min(stop, size))
        columns = {
            **{name: labels[name].take(to_arrow(rows)) for name in labels.schema.names},
            "count": to_arrow(model.counts[rows].astype(np.int64)),
            "query_vector": vector_column(votes.query_vectors[rows]),
            "candidate_vector": vector_column(votes.candidate_vectors[rows]),
            "log_total": to_arrow(votes.log_totals(rows)),
            "decay": to_arrow(np.full(len(rows), votes.decay, np.float64)),
        }
        return pa.RecordBatch.from_pydict(columns)

    schema = block(0, 0).schema
    with (
        whole_file(output, overwrite) as file,
        pq.ParquetWriter(file, schema, use_dictionary=False) as writer,
    ):
        for start in range(0, size, _BLOCK_ITEMS):
            if start:
                log.info("Exported %s of %s items", f"{start:,}", f"{size:,}")
            writer.write_batch(block(start, start + _BLOCK_ITEMS))
