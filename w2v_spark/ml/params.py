"""MLlib's Params, and ours."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

from pyspark.ml.feature import _Word2VecParams
from pyspark.ml.param import Param, Params, TypeConverters

T = TypeVar("T")

# Each Param that steers training, and the setting that it is.
SETTING_OF = {
    "vectorSize": "dim",
    "minCount": "min_count",
    "numPartitions": "partitions",
    "stepSize": "learning_rate",
    "maxIter": "epochs",
    "seed": "seed",
    "windowSize": "window",
    "maxSentenceLength": "max_sentence_length",
    "architecture": "architecture",
    "objective": "objective",
    "negative": "negative",
    "noiseExponent": "noise_exponent",
    "sample": "sample",
    "sampleFormula": "sample_formula",
    "fixedWindow": "fixed_window",
    "maxVocab": "max_vocab",
    "phrasePasses": "phrase_passes",
    "rounds": "rounds",
    "warmupTokens": "warmup_tokens",
    "merge": "merge",
    "kernel": "kernel",
    "threads": "threads",
}


def _param(name: str, doc: str, convert: Callable[[Any], T]) -> Param[T]:
    return Param(Params._dummy(), name, doc, convert)


class Word2VecParams(_Word2VecParams):
    """The defaults give MLlib's model: skip-gram, hierarchical softmax, no subsampling."""

    architecture = _param("architecture", "skipgram or cbow", TypeConverters.toString)
    objective = _param(
        "objective", "hierarchical, negative, nce or softmax", TypeConverters.toString
    )
    negative = _param("negative", "noise words for each prediction", TypeConverters.toInt)
    noiseExponent = _param(
        "noiseExponent",
        "noise words are drawn by their count to this power",
        TypeConverters.toFloat,
    )
    sample = _param(
        "sample", "thin out the words above this frequency; 0 turns it off", TypeConverters.toFloat
    )
    sampleFormula = _param("sampleFormula", "paper or word2vec", TypeConverters.toString)
    fixedWindow = _param(
        "fixedWindow",
        "use the whole window, not a width drawn at each position",
        TypeConverters.toBoolean,
    )
    maxVocab = _param("maxVocab", "keep only the most frequent words", TypeConverters.toInt)
    phrasePasses = _param(
        "phrasePasses",
        "passes that join frequent pairs of tokens into phrases",
        TypeConverters.toInt,
    )
    rounds = _param("rounds", "merges in the whole run", TypeConverters.toInt)
    warmupTokens = _param(
        "warmupTokens", "tokens that one replica trains first", TypeConverters.toInt
    )
    merge = _param("merge", "how replicas are merged: curvature or mean", TypeConverters.toString)
    kernel = _param("kernel", "auto, numba or numpy", TypeConverters.toString)
    threads = _param("threads", "lock-free threads on a replica", TypeConverters.toInt)

    def __init__(self) -> None:
        super().__init__()
        # PySpark's default seed is a string's hash, which differs in each process.
        self._setDefault(
            seed=1,
            architecture="skipgram",
            objective="hierarchical",
            negative=5,
            noiseExponent=0.75,
            sample=0.0,
            sampleFormula="paper",
            fixedWindow=False,
            phrasePasses=0,
            merge="curvature",
            kernel="auto",
            threads=1,
        )

    def setInputCol(self, value: str) -> Self:
        return self._set(inputCol=value)

    def setOutputCol(self, value: str) -> Self:
        return self._set(outputCol=value)

    def getArchitecture(self) -> str:
        return self.getOrDefault(self.architecture)

    def getObjective(self) -> str:
        return self.getOrDefault(self.objective)

    def getNegative(self) -> int:
        return self.getOrDefault(self.negative)

    def getNoiseExponent(self) -> float:
        return self.getOrDefault(self.noiseExponent)

    def getSample(self) -> float:
        return self.getOrDefault(self.sample)

    def getSampleFormula(self) -> str:
        return self.getOrDefault(self.sampleFormula)

    def getFixedWindow(self) -> bool:
        return self.getOrDefault(self.fixedWindow)

    def getMaxVocab(self) -> int:
        return self.getOrDefault(self.maxVocab)

    def getPhrasePasses(self) -> int:
        return self.getOrDefault(self.phrasePasses)

    def getRounds(self) -> int:
        return self.getOrDefault(self.rounds)

    def getWarmupTokens(self) -> int:
        return self.getOrDefault(self.warmupTokens)

    def getMerge(self) -> str:
        return self.getOrDefault(self.merge)

    def getKernel(self) -> str:
        return self.getOrDefault(self.kernel)

    def getThreads(self) -> int:
        return self.getOrDefault(self.threads)
