"""Stands in for spark-submit where a test is about the DAG alone. It records what it is asked.

The name of the DAG says how it behaves. A model is the list of the days that it has learned.
"""

import json
import os
import sys
from pathlib import Path


def train(flags):
    base = flags.get("init-from")
    days = json.loads(Path(base, "manifest.json").read_text()).get("words", []) if base else []
    is_new = flags["input"] not in days
    manifest = {"words": days + [flags["input"]] * is_new}
    Path(flags["output"], "manifest.json").write_text(json.dumps(manifest))
    return "published" if is_new else "unchanged"


def report(flags, status, message=""):
    Path(flags["outcome"]).parent.mkdir(parents=True, exist_ok=True)
    Path(flags["outcome"]).write_text(json.dumps({"status": status, "message": message}))


if __name__ == "__main__":
    arguments = sys.argv[1:]
    dag, job = arguments[arguments.index("--name") + 1].split("-")
    flags = dict(each[2:].split("=", 1) for each in arguments if "=" in each and each[:2] == "--")
    submitted = Path(os.environ["SUBMITTED"])
    with submitted.open("a") as record:
        print(json.dumps({"dag": dag, "job": job, "arguments": arguments} | flags), file=record)
    jobs = map(json.loads, submitted.read_text().splitlines())
    tries = sum((each["dag"], each.get("input")) == (dag, flags.get("input")) for each in jobs)

    is_outage = (dag, flags.get("input")) == ("holes", "2026-01-03") and tries <= 2
    if dag == f"{job}_out_of_memory" or is_outage:
        print("Terminating due to java.lang.OutOfMemoryError: Java heap space")
        sys.exit(3)
    if dag == "yarn":
        # In cluster mode every failure has this status, and the driver's output is elsewhere.
        report(flags, "missed_gate", "A quality gate failed")
        sys.exit(1)
    if dag != f"{job}_silent":
        Path(flags["output"]).mkdir(parents=True, exist_ok=True)
        report(flags, train(flags) if job == "train" else "published")
        Path(flags["output"], "_SUCCESS").touch()
