"""What kind of Spark a session is, and how many tasks it runs at once."""

from pyspark.sql import SparkSession


def is_connect(spark: SparkSession) -> bool:
    return ".connect." in type(spark).__module__


def task_slots(spark: SparkSession) -> int:
    context = spark.sparkContext
    cores_in_task = float(context.getConf().get("spark.task.cpus", "1"))
    return max(1, int(context.defaultParallelism / cores_in_task))
