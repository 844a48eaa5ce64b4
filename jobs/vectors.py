"""For spark-submit: takes the arguments of `w2v-spark vectors`."""

import sys

from w2v_spark.cli import main

main(["vectors", *sys.argv[1:]])
