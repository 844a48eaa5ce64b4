"""What the tests' site sets for every job, and ways to see what a job did there."""

import tempfile
from pathlib import Path

SITE_DEFAULTS = {
    "spark.io.encryption.enabled": "true",
    "spark.sql.catalogImplementation": "hive",
    "spark.sql.warehouse.dir": "hdfs:///warehouse",
}


def fetch(cluster, uri):
    """A copy of a folder of HDFS or of the bucket."""
    folder = Path(tempfile.mkdtemp(dir=cluster.client.path("/tmp")))
    cluster.fs("-get", uri, f"/tmp/{folder.name}/copy")
    return folder / "copy"


def of_kind(kind, events):
    return [event for event in events if event["Event"] == f"SparkListener{kind}"]


def assert_the_site_was_in_force(events):
    properties = of_kind("EnvironmentUpdate", events)[-1]["Spark Properties"]
    assert {name: properties.get(name) for name in SITE_DEFAULTS} == SITE_DEFAULTS
