"""A large model's rounds, beside those of release 0.1.0, which is installed from git."""

import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.trials import Bench
from w2v_spark.model.formats.store import read_manifest

RELEASE = "3d943d1"
WORDS, TOKENS = 500_000, 20_000_000
JOB = {"dim": 200, "min_count": 1, "epochs": 1, "partitions": 8}


def beside_the_release(bench: Bench):
    versions = {"now": {}, RELEASE: {"PYTHONPATH": str(_installed(bench.work / RELEASE))}}
    for environment in versions.values():
        bench.warm_caches(environment, dim=JOB["dim"])
    for rounds in ({"rounds": 4, "warmup_tokens": 0}, {}):
        for version, environment in versions.items():
            cost, model = bench.run_ours(bench.zipf(WORDS, TOKENS), environment, **JOB | rounds)
            history = [each for each in read_manifest(str(model))["rounds"] if each["round"]]
            yield {
                "version": version,
                "rounds": f"{len(history)}{'' if rounds else ', the default'}",
                "round_seconds": median(each["seconds"] for each in history),
                "seconds": cost["seconds"],
                "tree_mb": cost["tree_mb"],
            }


def _installed(folder: Path) -> Path:
    if not folder.exists():
        source = f"git+{Path(__file__).resolve().parents[1].as_uri()}@{RELEASE}"
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*install, "--target", folder, source], check=True)
    return folder
