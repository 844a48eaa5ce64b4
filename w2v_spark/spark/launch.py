"""Starting Spark's JVM when spark-submit has not: sized for this machine, and out of sight."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway

from w2v_spark.errors import GateError, UserError
from w2v_spark.spark.probe import physical_memory

log = logging.getLogger(__name__)

GIB = 1 << 30
_INSTALL_JAVA = "Install Java 17 or newer (on Debian: apt install default-jre-headless)"


@contextmanager
def launch_java(master: str) -> Iterator[None]:
    """Spark's own output goes to a file, which is kept only after an unexpected failure."""
    _check_java()
    with tempfile.NamedTemporaryFile(prefix="w2v-spark-", suffix=".log", delete=False) as file:
        spark_log = Path(file.name)
        try:
            conf = SparkConf(loadDefaults=False).setAll(list(_launch_properties(master).items()))
            gateway = launch_gateway(conf, {"stdout": file, "stderr": file})
        except PySparkException:
            said = " ".join(spark_log.read_text(errors="replace").strip().splitlines()[:2])
            spark_log.unlink()
            raise UserError(
                f"Spark did not start: {said} Check --master. {_INSTALL_JAVA}."
            ) from None
    SparkContext._ensure_initialized(gateway=gateway)
    try:
        yield
    except (UserError, GateError, KeyboardInterrupt, SystemExit):
        spark_log.unlink()
        raise
    except Exception:
        log.warning("Spark's own log is in %s", spark_log)
        raise
    spark_log.unlink()


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(home, "bin")) if home else None):
        place = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise UserError(
            f"Spark needs Java, and there is none {place}. {_INSTALL_JAVA}, or correct JAVA_HOME."
        )


def _launch_properties(master: str) -> dict[str, str]:
    if not master.startswith("local"):
        return {"spark.master": master}
    # The heap only passes data on, and spills it. Python needs the memory for the parameters.
    cores = os.cpu_count() or 1
    heap = min(max(3, cores) * GIB, max(physical_memory() // 4, GIB))
    return {
        "spark.master": master,
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY", f"{heap >> 20}m"),
        # The optimizing compiler would take more of the cores than it gives back.
        "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
    }
