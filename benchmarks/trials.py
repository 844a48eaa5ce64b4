"""One training run of this project or of a peer, on the same tokens and the same settings."""

import gzip
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import w2v_spark
from benchmarks import peers
from benchmarks.processes import measure_process
from w2v_spark.model.scores.evaluate import evaluate_file

REFERENCE = {
    "dim": peers.DIM,
    "window": peers.WINDOW,
    "negative": peers.NEGATIVE,
    "min_count": peers.MIN_COUNT,
    "sample": peers.SAMPLE,
    "sample_formula": "word2vec",
    "tokenizer": "whitespace",
    "epochs": 3,
}
SEPARATE_EXECUTORS = "local-cluster[2,1,3072]"


def flags(settings: dict) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


@dataclass(frozen=True)
class Bench:
    corpus: Path
    evaluation: Path
    work: Path

    @cached_property
    def tokens(self) -> Path:
        """The corpus as lower-cased runs of letters and digits, which every trainer reads."""
        path, word = self.work / "tokens.txt", re.compile(r"[^\W_]+")
        if not path.exists():
            with path.with_suffix(".part").open("w", encoding="utf-8") as out:
                for source in (
                    sorted(self.corpus.iterdir()) if self.corpus.is_dir() else [self.corpus]
                ):
                    with (gzip.open if source.suffix == ".gz" else open)(
                        source, "rt", encoding="utf-8"
                    ) as lines:
                        rows = (" ".join(word.findall(line.lower())) for line in lines)
                        out.writelines(f"{row}\n" for row in rows if row)
            path.with_suffix(".part").rename(path)
        return path

    @cached_property
    def token_count(self) -> int:
        text = self.tokens.read_bytes()
        return text.count(b" ") + text.count(b"\n")

    def part(self, name: str, share: float) -> Path:
        """The first `share` of the lines, or all of them `share` times over."""
        lines = self.tokens.read_bytes().splitlines(keepends=True)
        path = self.work / f"{name}.txt"
        with path.open("wb") as out:
            for _ in range(max(1, int(share))):
                out.writelines(lines[: int(share * len(lines))])
        return path

    def run_ours(self, tokens: Path | None = None, **settings) -> tuple[dict, Path]:
        output = self.work / "model"
        command = [sys.executable, "-m", "w2v_spark", "train", "--overwrite"]
        command += flags({"input": tokens or self.tokens, "output": output} | REFERENCE | settings)
        return measure_process(command, self.work / "w2v-spark.log"), output

    def run_peer(self, trainer: str, reuse: bool = False, **settings) -> tuple[dict, Path]:
        """With `reuse`, for figures of quality alone, an earlier run's vectors will do."""
        name = re.sub(r"[^\w.]+", "-", "-".join([trainer, *map(str, settings.values())])).strip("-")
        output = self.work / f"{name}.npz"
        if reuse and output.exists():
            return {}, output
        command = [sys.executable, peers.__file__, trainer, self.tokens, output, *flags(settings)]
        return measure_process(command, self.work / f"{trainer}.log"), output

    def score(self, model: "w2v_spark.Model | Path") -> dict:
        if isinstance(model, Path) and model.suffix == ".npz":
            saved = np.load(model)
            words = saved["words"].tolist()
            model = w2v_spark.Model(
                words=words, counts=np.zeros(len(words), int), vectors=saved["vectors"]
            )
        elif isinstance(model, Path):
            model = w2v_spark.load(model)
        return {
            "analogy": 100 * evaluate_file(model, self.evaluation / "questions-words.txt")["score"],
            "men": evaluate_file(model, self.evaluation / "men-3000.txt")["score"],
        }
