"""For spark-submit: takes the arguments of `w2v-spark recommend`."""

import sys

from w2v_spark.cli import main

main(["recommend", *sys.argv[1:]])
