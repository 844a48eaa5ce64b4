"""Saving and loading stages. A saved model is Spark's `metadata/` beside our own `model/`."""

from collections.abc import Callable
from typing import Any

from pyspark.ml.param import Params
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWriter
from pyspark.sql import SparkSession

from w2v_spark import storage
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.ml.params import SETTING_OF
from w2v_spark.ml.remote import exists, readable_copy, send_model
from w2v_spark.model import Model, load
from w2v_spark.model.formats.importing import read_vectors
from w2v_spark.model.formats.store import publish, read_manifest
from w2v_spark.spark.cluster import is_connect
from w2v_spark.spark.hadoop import hadoop_storage
from w2v_spark.stages.apply.server import sees_server_files

# Both `Params` and `MLReadable`, which no one bound can say.
Stage = Any


class ParamsReader(MLReader[Stage]):
    """Reads an estimator that either we or MLlib saved."""

    def __init__(self, make: Callable[[], Stage]) -> None:
        super().__init__()
        self._make = make

    def load(self, path: str) -> Stage:
        return _restore(self._make(), str(path), self.sparkSession, "Word2Vec")


class ModelReader(MLReader[Stage]):
    """Reads a model that we or MLlib saved, or the output of a training run."""

    def __init__(self, make: Callable[[Model], Stage]) -> None:
        super().__init__()
        self._make = make

    def load(self, path: str) -> Stage:
        spark, path = self.sparkSession, str(path)
        with hadoop_storage(spark), readable_copy(spark, path) as folder:
            if read_manifest(folder):
                return self._trained(load(folder, lazy=None if folder == path else False))
            if read_manifest(storage.join(folder, "model")):
                # A pipeline that is saved over itself deletes this folder first.
                model = load(storage.join(folder, "model"), lazy=False)
            elif storage.kind(storage.join(folder, "data", "_SUCCESS")):
                model = read_vectors(folder, "mllib", Tokenizer("tokens"))
            else:
                return self._trained(load(folder))  # Says what is wrong with the folder.
        return _restore(self._make(model), path, spark, "Word2VecModel")

    def _trained(self, model: Model) -> Stage:
        settings = model.manifest.get("settings") or {}
        values = {name: settings.get(setting) for name, setting in SETTING_OF.items()}
        return self._make(model)._set(**{k: v for k, v in values.items() if v is not None})


class StageWriter(MLWriter):
    """Writes an estimator's Params, or those of a fitted stage with its model."""

    def __init__(self, stage: Params, model: Model | None = None) -> None:
        super().__init__()
        self._stage, self._model = stage, model

    def save(self, path: str) -> None:
        if self._model is not None and self.shouldOverwrite:
            self._model.in_memory()  # Its folder may be the one that is about to go.
        if is_connect(self.sparkSession):
            # The base class would ask a JVM to delete the path.
            from pyspark.ml.connect.readwrite import RemoteMLWriter

            RemoteMLWriter.handleOverwrite(str(path), self.shouldOverwrite)
            self.saveImpl(str(path))
        else:
            super().save(str(path))

    def saveImpl(self, path: str) -> None:
        spark = self.sparkSession
        with hadoop_storage(spark):
            if self._model is not None and exists(spark, path):
                raise UserError(
                    f"{storage.redact(path)} already exists. "
                    "Use write().overwrite().save(path), or another path."
                )
            DefaultParamsWriter.saveMetadata(self._stage, path, _for_metadata(spark))
            if self._model is None:
                return
            if sees_server_files(spark, path):
                publish(self._model, storage.join(path, "model"))
            else:
                send_model(spark, self._model, path)


def _for_metadata(spark: SparkSession) -> Any:
    """Spark 3.5 reads and writes a stage's metadata through the context."""
    return spark.sparkContext if spark.version.startswith("3.") else spark


def _restore(stage: Stage, path: str, spark: SparkSession, expected: str) -> Stage:
    metadata = DefaultParamsReader.loadMetadata(path, _for_metadata(spark))
    if metadata["class"].rpartition(".")[2] != expected:
        raise UserError(f"{storage.redact(path)} holds a {metadata['class']}, not a {expected}.")
    DefaultParamsReader.getAndSetParams(stage._resetUid(metadata["uid"]), metadata)
    return stage
