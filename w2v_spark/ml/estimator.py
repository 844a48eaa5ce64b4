"""The Estimator: it turns Params into settings, and calls the pipeline."""

from typing import Any, Self

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsWritable, MLReadable, MLReader
from pyspark.sql import DataFrame

from w2v_spark.errors import UserError
from w2v_spark.ml.params import SETTING_OF, Word2VecParams
from w2v_spark.ml.persistence import ParamsReader
from w2v_spark.ml.transformer import Word2VecModel, input_column
from w2v_spark.pipeline import train
from w2v_spark.settings import Settings


class Word2Vec(
    Estimator[Word2VecModel], Word2VecParams, MLReadable["Word2Vec"], DefaultParamsWritable
):
    """Trains word vectors on a column of token arrays. Any Param may be given as a keyword."""

    # Saved pipelines name the class by this path.
    __module__ = "w2v_spark.ml"

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        if unknown := [name for name in params if not self.hasParam(name)]:
            raise TypeError(f"Word2Vec has no Param {unknown[0]!r}. explainParams() lists them.")
        return self._set(**{name: value for name, value in params.items() if value is not None})

    @classmethod
    def read(cls) -> MLReader["Word2Vec"]:
        return ParamsReader(cls)

    def _fit(self, dataset: DataFrame) -> Word2VecModel:
        tokens = dataset.select(input_column(self, dataset).alias("text"))
        model = Word2VecModel(train(tokens, self._settings()))
        # As in MLlib, a model shares its estimator's uid, so that the estimator's Params apply.
        return self._copyValues(model._resetUid(self.uid))

    def _settings(self) -> Settings:
        values = {
            setting: self.getOrDefault(name)
            for name, setting in SETTING_OF.items()
            if self.isDefined(name)
        }
        # MLlib takes negative seeds.
        values["seed"] %= 2**63
        try:
            return Settings(text_column="text", **values)
        except UserError as error:
            message = str(error)
            for name, setting in SETTING_OF.items():
                message = message.replace(f"--{setting.replace('_', '-')} ", f"{name} ")
            raise UserError(message) from None

    def setVectorSize(self, value: int) -> Self:
        return self._set(vectorSize=value)

    def setMinCount(self, value: int) -> Self:
        return self._set(minCount=value)

    def setNumPartitions(self, value: int) -> Self:
        return self._set(numPartitions=value)

    def setStepSize(self, value: float) -> Self:
        return self._set(stepSize=value)

    def setMaxIter(self, value: int) -> Self:
        return self._set(maxIter=value)

    def setSeed(self, value: int) -> Self:
        return self._set(seed=value)

    def setWindowSize(self, value: int) -> Self:
        return self._set(windowSize=value)

    def setMaxSentenceLength(self, value: int) -> Self:
        return self._set(maxSentenceLength=value)

    def setArchitecture(self, value: str) -> Self:
        return self._set(architecture=value)

    def setObjective(self, value: str) -> Self:
        return self._set(objective=value)

    def setNegative(self, value: int) -> Self:
        return self._set(negative=value)

    def setNoiseExponent(self, value: float) -> Self:
        return self._set(noiseExponent=value)

    def setSample(self, value: float) -> Self:
        return self._set(sample=value)

    def setSampleFormula(self, value: str) -> Self:
        return self._set(sampleFormula=value)

    def setFixedWindow(self, value: bool) -> Self:
        return self._set(fixedWindow=value)

    def setMaxVocab(self, value: int) -> Self:
        return self._set(maxVocab=value)

    def setPhrasePasses(self, value: int) -> Self:
        return self._set(phrasePasses=value)

    def setRounds(self, value: int) -> Self:
        return self._set(rounds=value)

    def setWarmupTokens(self, value: int) -> Self:
        return self._set(warmupTokens=value)

    def setMerge(self, value: str) -> Self:
        return self._set(merge=value)

    def setKernel(self, value: str) -> Self:
        return self._set(kernel=value)

    def setThreads(self, value: int) -> Self:
        return self._set(threads=value)
