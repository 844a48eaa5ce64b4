"""`spark-submit jobs/train.py` takes the flags of `w2v-spark train`."""

import sys

from w2v_spark.cli import main

main(["train", *sys.argv[1:]])
