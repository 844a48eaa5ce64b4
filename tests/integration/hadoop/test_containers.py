"""A job is planned by the memory that YARN granted, and YARN kills one that takes more."""

import re
import shlex

import w2v_spark
from tests.integration.hadoop import manual

WORDS, DIM = 20_000, 2_000
FLAGS = [f"--dim={DIM}", "--min-count=1", "--sample=0", "--epochs=1", "--rounds=1"]
FLAGS += ["--partitions=2", "--warmup-tokens=0", "--parameters=driver", manual.NO_COMPILER]
# YARN rounds these 1,084 MiB up to 1,152, a multiple of the site's 128.
SMALL = {"spark.driver.memory": "700m", "spark.driver.memoryOverhead": "384m"} | manual.ONE_EXECUTOR


def test_a_job_too_large_for_its_container_prints_the_line_that_lets_it_run(cluster):
    lines = [" ".join(f"w{n}" for n in range(first, first + 5)) for first in range(0, WORDS, 5)]
    cluster.client.write("/project/wide", "\n".join(lines))
    cluster.fs("-put", "-f", "wide", "hdfs:///wide")
    paths = {"input": "hdfs:///wide", "output": "hdfs:///wide-model"}
    command = manual.command("cluster", "zip", *FLAGS, properties=SMALL, **paths)

    cluster.client.run(*command, status=1)
    said = cluster.driver_log(cluster.applications()[-1]["id"])
    assert "YARN granted 1.2 GB" in said and "round 1/1" not in said, said[-4000:]

    pasted = shlex.split(re.search(r"give spark-submit: (--conf .*)", said)[1])
    place = command.index("jobs/train.py")
    cluster.client.run(*command[:place], *pasted, *command[place:])
    assert w2v_spark.load(cluster.download(paths["output"])).vectors.shape == (WORDS, DIM)
