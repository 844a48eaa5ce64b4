"""The command's own session, at a site with a Hive metastore and a spark-defaults.conf."""

import sys

from tests.integration.processes import BIN, run
from tests.table_checks import TRAINING, counts, four_of_each, lines

SHOW_SESSION = """
from w2v_spark.spark.session import spark_session
with spark_session() as spark:
    spark.range(1).collect()
    print(*(f"{key}={value}" for key, value in spark.sparkContext.getConf().getAll()), sep="\\n")
    print("heap", spark._jvm.Runtime.getRuntime().maxMemory() >> 30)
    print("site", spark._jvm.System.getProperty("site"))
"""


def test_the_sites_defaults_beat_ours_and_no_table_means_no_litter(tmp_path):
    site = {
        "spark.master": "local[1]",
        "spark.driver.memory": "700m",
        "spark.driver.defaultJavaOptions": "-Dsite=ours",
        "spark.buffer.pageSize": "8m",
        "spark.shuffle.compress": "true",
    }
    settings = [f"{key}={value}" for key, value in site.items()]
    (tmp_path / "spark-defaults.conf").write_text("\n".join(settings))
    shown = run(sys.executable, "-c", SHOW_SESSION, cwd=tmp_path, SPARK_CONF_DIR=tmp_path)
    assert {*settings, "heap 0", "site ours", "spark.ui.enabled=false"} <= set(shown.splitlines())
    assert "catalogImplementation=hive" not in shown
    assert [file.name for file in tmp_path.iterdir()] == ["spark-defaults.conf"]


def test_the_command_shares_its_tables_with_spark_sql(tmp_path):
    def spark_sql(statement):
        return run(
            BIN / "spark-sql",
            "-e",
            statement,
            cwd=tmp_path,
            PYSPARK_PYTHON=sys.executable,
            PYSPARK_DRIVER_PYTHON=sys.executable,
        )

    spark_sql(f"CREATE TABLE orders STORED AS textfile AS {lines('a')}")
    output = ("--output", "model", "--output-table", "vectors")
    log = run(BIN / "w2v-spark", "train", "--table", "orders", *TRAINING, *output, cwd=tmp_path)
    assert "Reading a snapshot of spark_catalog.default.orders, with 1 file" in log
    assert counts(tmp_path / "model") == four_of_each("a")
    assert "a2\t4\n" in spark_sql("SELECT word, size(vector) FROM vectors")
