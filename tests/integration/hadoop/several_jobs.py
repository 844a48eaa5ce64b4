"""Several commands in one Spark application, since YARN takes long to start each.

Reads a JSON list, in which a string is a statement of SQL and a list is a command's arguments.
"""

import json
import sys

from pyspark.sql import SparkSession

from w2v_spark.cli import main

if __name__ == "__main__":
    spark = SparkSession.builder.getOrCreate()
    for step in json.loads(sys.argv[1]):
        if isinstance(step, str):
            spark.sql(step).collect()
        else:
            main(step)
