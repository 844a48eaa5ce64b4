"""The commands without Spark, on storage that only Spark's configuration describes."""

import os
import subprocess
import sys

from tests.model.samples import random_model


def test_a_query_needs_only_the_sites_configuration(tmp_path):
    random_model().save(tmp_path / "model")
    (tmp_path / "spark-defaults.conf").write_text(
        "spark.master yarn\nspark.submit.deployMode cluster\n"
        f"spark.hadoop.fs.viewfs.mounttable.site.link./disk {tmp_path.as_uri()}\n"
    )
    script = """if True:
        from w2v_spark.cli import main
        disk = "viewfs://site/disk"
        main(["export", f"{disk}/model", "--format=word2vec-text", f"--output={disk}/vectors"])
        main(["import", f"{disk}/vectors", f"--output={disk}/imported"])
        main(["similar", f"{disk}/imported", "w1"])
        main(["similar", "hdfs:///model", "w1"])
    """
    environment = os.environ | {"SPARK_CONF_DIR": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert random_model().most_similar("w1")[0][0] in ran.stdout, ran.stderr
    assert ran.returncode == 2
    assert "names no host" in ran.stderr
    assert "HADOOP_CONF_DIR" in ran.stderr
