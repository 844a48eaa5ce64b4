"""What the tests' site sets for every job, and ways to read Spark's event log."""

SITE_DEFAULTS = {
    "spark.io.encryption.enabled": "true",
    "spark.sql.catalogImplementation": "hive",
    "spark.sql.warehouse.dir": "hdfs:///warehouse",
}


def of_kind(kind, events):
    return [event for event in events if event["Event"] == f"SparkListener{kind}"]


def assert_the_site_was_in_force(events):
    properties = of_kind("EnvironmentUpdate", events)[-1]["Spark Properties"]
    assert {name: properties.get(name) for name in SITE_DEFAULTS} == SITE_DEFAULTS
