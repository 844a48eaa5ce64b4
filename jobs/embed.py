"""For spark-submit: takes the arguments of `w2v-spark embed`."""

import sys

from w2v_spark.cli import main

main(["embed", *sys.argv[1:]])
