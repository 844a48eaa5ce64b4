"""For spark-submit: takes the arguments of `w2v-spark neighbors`."""

import sys

from w2v_spark.cli import main

main(["neighbors", *sys.argv[1:]])
