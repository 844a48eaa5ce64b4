"""Stands in for spark-submit where a test is about the DAG alone. It records what it is asked.

The name of the DAG says how it behaves.
"""

import json
import os
import sys
import uuid
from pathlib import Path

if __name__ == "__main__":
    arguments = sys.argv[1:]
    dag, job = arguments[arguments.index("--name") + 1].split("-")
    flags = dict(each[2:].split("=", 1) for each in arguments if "=" in each and each[:2] == "--")
    with Path(os.environ["SUBMITTED"]).open("a") as record:
        print(json.dumps({"dag": dag, "job": job, "arguments": arguments} | flags), file=record)

    if dag == f"{job}_out_of_memory":
        print("Terminating due to java.lang.OutOfMemoryError: Java heap space")
        sys.exit(3)
    if dag != f"{job}_silent":
        output = Path(flags["output"])
        output.mkdir(parents=True, exist_ok=True)
        name = "manifest.json" if job == "train" else f"part-{uuid.uuid4()}.parquet"
        (output / name).write_text(json.dumps({"published": str(uuid.uuid4())}))
        (output / "_SUCCESS").touch()
