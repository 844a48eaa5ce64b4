"""The files of one model folder, format version 1."""

import json
import re
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from w2v_spark import storage
from w2v_spark.core.text.buffers import strings, to_arrow, to_numpy
from w2v_spark.core.text.phrases import Phrases
from w2v_spark.model.columns import VECTOR, copy_vectors, vector_column
from w2v_spark.model.model import Model, Tree

FORMAT_VERSION = 1
SUCCESS = "_SUCCESS"
MANIFEST = "manifest.json"
MLLIB_METADATA = "metadata/part-00000"
# Present while a folder is written or emptied, so that the next run knows the remains as ours.
UNFINISHED = "_UNFINISHED"

_PART = re.compile(r"(data|tree|phrases|items)/part-\d{5,}\.parquet")
_PART_BYTES = 64 << 20


def is_model_file(name: str) -> bool:
    return name in (SUCCESS, MANIFEST, MLLIB_METADATA, UNFINISHED) or bool(_PART.fullmatch(name))


def stamped_manifest(model: Model) -> dict[str, Any]:
    """The model's manifest as JSON holds it, with its shape and without credentials."""
    own = {
        "format_version": FORMAT_VERSION,
        "words": len(model),
        "dim": model.dim,
        "published": datetime.now(UTC).isoformat(),
    }
    return dict(_plain(own | model.manifest | own))


def write_files(model: Model, manifest: dict[str, Any], folder: str) -> None:
    """Write into an emptied folder. Each marker follows all that its reader needs."""
    names = []
    for name, table in _parts(model):
        storage.write_table(storage.join(folder, name), table)
        names.append(name)
    listed = json.dumps(manifest | {"files": names}, indent=2, ensure_ascii=False)
    storage.write_bytes(storage.join(folder, MANIFEST), f"{listed}\n".encode(errors="replace"))
    storage.write_bytes(storage.join(folder, MLLIB_METADATA), _mllib_metadata(model.dim))
    storage.write_bytes(storage.join(folder, SUCCESS), b"")


def read_files(folder: str, manifest: dict[str, Any]) -> Model:
    """Read a part at a time, straight into the matrices. Damage raises `ValueError`."""

    def parts(table: str) -> Iterator[pa.Table]:
        for name in manifest["files"]:
            if name.startswith(f"{table}/") and _PART.fullmatch(name):
                yield storage.read_table(storage.join(folder, name))

    size, dim = manifest["words"], manifest["dim"]
    words: list[str] = []
    counts = np.empty(size, np.int64)
    vectors, output_vectors = np.empty((size, dim), np.float32), None
    for part in parts("data"):
        rows = slice(len(words), len(words) + len(part))
        words += part["word"].to_pylist()
        counts[rows] = to_numpy(part["count"])
        copy_vectors(part["vector"], vectors[rows])
        if not part["output_vector"].null_count:
            output_vectors = np.zeros_like(vectors) if output_vectors is None else output_vectors
            copy_vectors(part["output_vector"], output_vectors[rows])
    if len(words) != size:
        raise ValueError(f"it has {len(words):,} words, and its manifest says {size:,}")
    phrases, items = next(parts("phrases"), None), next(parts("items"), None)
    return Model(
        words=words,
        counts=counts,
        vectors=vectors,
        output_vectors=output_vectors,
        tree=_read_tree(parts("tree"), size - 1, dim),
        phrases=None if phrases is None else Phrases(phrases),
        items=items,
        manifest=manifest,
    )


def _parts(model: Model) -> Iterator[tuple[str, pa.Table]]:
    step = max(1, _PART_BYTES // (8 * model.dim))
    for number, start in enumerate(range(0, len(model), step)):
        rows = slice(start, min(start + step, len(model)))
        outputs = model.output_vectors
        columns = {
            "word": strings(model.words[rows]).cast(pa.string()),
            "id": to_arrow(np.arange(rows.start, rows.stop, dtype=np.int32)),
            "count": to_arrow(model.counts[rows].astype(np.int64, copy=False)),
            "vector": vector_column(model.vectors[rows]),
            "output_vector": pa.nulls(rows.stop - start, VECTOR)
            if outputs is None
            else vector_column(outputs[rows]),
        }
        yield f"data/part-{number:05}.parquet", pa.table(columns)
    if model.tree is not None:
        for number, start in enumerate(range(0, len(model.tree.children), step)):
            children = model.tree.children[start : start + step].astype(np.int32, copy=False)
            columns = {
                "node": to_arrow(np.arange(start, start + len(children), dtype=np.int32)),
                "left": to_arrow(children[:, 0]),
                "right": to_arrow(children[:, 1]),
                "vector": vector_column(model.tree.vectors[start : start + step]),
            }
            yield f"tree/part-{number:05}.parquet", pa.table(columns)
    if model.phrases is not None:
        yield "phrases/part-00000.parquet", model.phrases.table
    if model.items is not None:
        yield "items/part-00000.parquet", model.items


def _read_tree(parts: Iterator[pa.Table], nodes: int, dim: int) -> Tree | None:
    tree, start = None, 0
    for part in parts:
        tree = tree or Tree(np.empty((nodes, 2), np.int32), np.empty((nodes, dim), np.float32))
        rows = slice(start, start + len(part))
        tree.children[rows, 0] = to_numpy(part["left"])
        tree.children[rows, 1] = to_numpy(part["right"])
        copy_vectors(part["vector"], tree.vectors[rows])
        start = rows.stop
    if tree and start != nodes:
        raise ValueError(f"its tree has {start:,} of {nodes:,} inner nodes")
    return tree


def _mllib_metadata(dim: int) -> bytes:
    metadata = {
        "class": "org.apache.spark.ml.feature.Word2VecModel",
        "timestamp": int(datetime.now(UTC).timestamp() * 1000),
        # The release whose layout this follows: MLlib chooses its reader by it.
        "sparkVersion": "3.5.0",
        "uid": f"Word2Vec_{uuid.uuid4().hex[:12]}",
        "paramMap": {"vectorSize": dim},
        "defaultParamMap": {},
    }
    return f"{json.dumps(metadata)}\n".encode()


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return storage.redact(value) if isinstance(value, str) else value
