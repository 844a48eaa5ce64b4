"""What to tell a user whose Spark lacks the connector of a table format."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from w2v_spark.errors import UserError
from w2v_spark.spark.cluster import is_connect
from w2v_spark.spark.errors import SPARK_ERRORS

_MISSING = re.compile(
    r"DATA_SOURCE_NOT_FOUND|Failed to find (the )?data source|ClassNotFoundException"
    r"|Cannot find catalog plugin class|DELTA_CONFIGURE_SPARK_SESSION"
    r"|Error in loading storage handler"
)
_PROPERTIES = {
    "delta": [
        "spark.sql.extensions=io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog=org.apache.spark.sql.delta.catalog.DeltaCatalog",
    ],
    "iceberg": [
        "spark.sql.extensions=org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.spark_catalog=org.apache.iceberg.spark.SparkSessionCatalog",
        "spark.sql.catalog.spark_catalog.type=hive",
    ],
    "hudi": [
        "spark.sql.extensions=org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
        "spark.serializer=org.apache.spark.serializer.KryoSerializer",
    ],
}
# The releases that tests/integration/test_tables.py runs with.
_TESTED = {
    ("delta", "3.5"): "3.3.2",
    ("delta", "4.1"): "4.3.0",
    ("iceberg", "3.5"): "1.10.1",
    ("iceberg", "4.1"): "1.12.0",
    ("hudi", "3.5"): "1.0.2",
}


@contextmanager
def needing_connector(spark: SparkSession, what: str, format: str | None = None) -> Iterator[None]:
    """Explain a failure to find a connector. With no `format`, the failure must name one."""
    try:
        yield
    except SPARK_ERRORS as failure:
        lines = [line for line in str(failure).splitlines() if _MISSING.search(line)]
        named = (kind for kind in _PROPERTIES for line in lines if kind in line.lower())
        if lines and (format := format if format in _PROPERTIES else next(named, None)):
            raise missing_connector(spark, what, format) from None
        raise


def missing_connector(spark: SparkSession, what: str, format: str) -> UserError:
    release = ".".join(spark.version.split(".")[:2])
    scala, version = _scala_of(spark), _TESTED.get((format, release))
    package = {
        "delta": "io.delta:delta-spark" + ("" if release in ("3.5", "4.0") else f"_{release}"),
        "iceberg": f"org.apache.iceberg:iceberg-spark-runtime-{release}",
        "hudi": f"org.apache.hudi:hudi-spark{release}-bundle",
    }[format]
    flags = [f"--packages {package}_{scala}:{version or 'VERSION'}"]
    flags += [f"--conf {setting}" for setting in _PROPERTIES[format]]
    name = format.title()
    how = (
        "Start the Spark Connect server with"
        if is_connect(spark)
        else "Give these to spark-submit, or set them in spark-defaults.conf"
    )
    unknown = (
        f"\nVERSION is a release of {name} for Spark {release}. If there is none yet, use an older "
        "Spark (see docs/tables.md)."
    )
    return UserError(
        f"Spark {spark.version} needs the {name} connector for {what}, and it is missing or not "
        f"set up. {how}:\n  " + "\n  ".join(flags) + ("" if version else unknown)
    )


def _scala_of(spark: SparkSession) -> str:
    version = spark.sql("SELECT reflect('scala.util.Properties', 'versionNumberString')").first()
    return ".".join(version[0].split(".")[:2]) if version else "2.13"
