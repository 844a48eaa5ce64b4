"""Writing a job's result as a Parquet table."""

from collections.abc import Callable, Sequence

from pyspark.sql import DataFrame, SparkSession

from w2v_spark.errors import UserError
from w2v_spark.spark.errors import write_errors
from w2v_spark.spark.hadoop import hadoop_storage, spark_path
from w2v_spark.stages.apply.server import can_open, is_new_on_server, sees_server_files
from w2v_spark.storage import redact
from w2v_spark.storage.outputs import check_apart, check_outside
from w2v_spark.storage.tables import check_table_output, replacing_table


def check_output(
    spark: SparkSession, output: str, overwrite: bool, model: str, inputs: Sequence[str]
) -> None:
    """`check_table_output`, allowing for a Connect server with storage of its own."""
    if not sees_server_files(spark, output):
        raise UserError(
            f"The Spark Connect server and this machine see different files at {redact(output)}, "
            "so they are never replaced. Choose a new --output, or storage that both reach."
        )
    if not is_new_on_server(spark, output):
        check_table_output(output, overwrite, model, inputs)
    elif can_open(output):
        # Only the server writes there, so this machine needs no access.
        check_outside(output, model)


def check_apart_from(frame: DataFrame, output: str) -> None:
    """Refuse an output that holds the frame's files. A catalog table's are known only now."""
    with hadoop_storage(frame.sparkSession):
        if not is_new_on_server(frame.sparkSession, output):
            check_apart(output, places_read_by(frame))


def write_table(
    frame: DataFrame, output: str, overwrite: bool = True, verify: Callable[[], None] = lambda: None
) -> None:
    """Write Parquet where `check_output` allowed. Any failure, even in `verify`, keeps the old."""
    with hadoop_storage(frame.sparkSession), write_errors(output):
        if is_new_on_server(frame.sparkSession, output):
            frame.write.parquet(spark_path(output), mode="error")
            return
        with replacing_table(output, overwrite) as folder:
            writer = frame.write.option("mapreduce.fileoutputcommitter.marksuccessfuljobs", "false")
            writer.parquet(spark_path(folder), mode="append")
            verify()


def places_read_by(frame: DataFrame) -> list[str]:
    """The frame's files or, of many, one from each folder. For Hive's formats, the folder."""
    files = frame.inputFiles()
    return (
        list({file.rpartition("/")[0]: file for file in files}.values()) if files[100:] else files
    )
