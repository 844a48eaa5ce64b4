"""Saving and loading stages. A saved model is Spark's `metadata/` beside our own `model/`."""

from collections.abc import Callable
from typing import Any

from pyspark.ml.param import Params
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWriter

from w2v_spark import storage
from w2v_spark.core.text.tokenizers import Tokenizer
from w2v_spark.errors import UserError
from w2v_spark.ml.params import SETTING_OF
from w2v_spark.model import Model, load
from w2v_spark.model.formats.importing import read_vectors
from w2v_spark.model.formats.store import publish, read_manifest
from w2v_spark.spark.hadoop import hadoop_storage

# Both `Params` and `MLReadable`, which no one bound can say.
Stage = Any


class ParamsReader(MLReader[Stage]):
    """Reads an estimator that either we or MLlib saved."""

    def __init__(self, make: Callable[[], Stage]) -> None:
        super().__init__()
        self._make = make

    def load(self, path: str) -> Stage:
        return _restore(self._make(), path, self.sc, "Word2Vec")


class ModelReader(MLReader[Stage]):
    """Reads a model that we or MLlib saved, or the output of a training run."""

    def __init__(self, make: Callable[[Model], Stage]) -> None:
        super().__init__()
        self._make = make

    def load(self, path: str) -> Stage:
        path = str(path)
        with hadoop_storage(self.sparkSession):
            if read_manifest(path):
                return self._trained(load(path))
            if read_manifest(storage.join(path, "model")):
                model = load(storage.join(path, "model"))
            elif storage.kind(storage.join(path, "data", "_SUCCESS")):
                model = read_vectors(path, "mllib", Tokenizer("tokens"))
            else:
                return self._trained(load(path))  # Says what is wrong with the folder.
        return _restore(self._make(model), path, self.sc, "Word2VecModel")

    def _trained(self, model: Model) -> Stage:
        settings = model.manifest.get("settings") or {}
        values = {name: settings.get(setting) for name, setting in SETTING_OF.items()}
        return self._make(model)._set(**{k: v for k, v in values.items() if v is not None})


class ModelWriter(MLWriter):
    def __init__(self, stage: Params, model: Model) -> None:
        super().__init__()
        self._stage, self._model = stage, model

    def saveImpl(self, path: str) -> None:
        with hadoop_storage(self.sparkSession):
            if storage.kind(str(path)):
                raise UserError(
                    f"{storage.redact(str(path))} already exists. "
                    "Use write().overwrite().save(path), or another path."
                )
            publish(self._model, storage.join(str(path), "model"))
        DefaultParamsWriter.saveMetadata(self._stage, path, self.sc)


def _restore(stage: Stage, path: str, context: Any, expected: str) -> Stage:
    metadata = DefaultParamsReader.loadMetadata(path, context)
    if metadata["class"].rpartition(".")[2] != expected:
        raise UserError(f"{storage.redact(path)} holds a {metadata['class']}, not a {expected}.")
    DefaultParamsReader.getAndSetParams(stage._resetUid(metadata["uid"]), metadata)
    return stage
