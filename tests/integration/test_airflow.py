"""The DAG in real Airflow, which has its own environment and SQLite. The tests are one story."""

import json
import os
import random
import sqlite3
import sys
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import w2v_spark
from tests.integration.processes import BIN, PROJECT, run
from tests.planted import topic_purity, topic_sentences

AIRFLOW = PROJECT / ".venv-airflow/bin/airflow"
JOB = """
basket_column = "order"
item_column = "item"
dim = 17
epochs = 10
holdout = 0.1
holdout_k = 5
min_hit_rate = 0.4
"""
DAGS = """
[shop]
jobs = "{project}/jobs"
job_file = "{home}/job.toml"
input = ["{home}/orders/{{{{ ds }}}}.csv"]
models = "{home}/models"
schedule = "@daily"
start_date = 2025-12-01
update = true
flags_with_previous = ["--min-overlap=0.2"]
tables = {{ neighbors = 3 }}
retries = 1
retry_seconds = 0

[shop.spark.conf]
"spark.ui.enabled" = "false"
"spark.sql.shuffle.partitions" = "2"
"""
# While the file `crash` exists, the driver dies once, just before it would finish publishing.
DRIVER = """#!/bin/sh
if rm "{home}/crash" 2>/dev/null; then
    shift
    exec "{python}" "{project}/tests/integration/faulty_driver.py" kill model/manifest.json \\
        train "$@" --checkpoint-seconds=0
fi
exec "{python}" "$@"
"""


class Shop:
    def __init__(self, home):
        self.home, self.models = home, home / "models"
        places = {"home": home, "project": PROJECT, "python": sys.executable}
        (home / "orders").mkdir()
        (home / "job.toml").write_text(JOB)
        (home / "dags.toml").write_text(DAGS.format(**places))
        (home / "driver").write_text(DRIVER.format(**places))
        (home / "driver").chmod(0o755)
        self.airflow("db", "migrate")

    def airflow(self, *arguments, status=0, **changes):
        environment = {
            "AIRFLOW_HOME": self.home / "airflow",
            "AIRFLOW__CORE__DAGS_FOLDER": PROJECT / "jobs/dags",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW_CONN_SPARK_DEFAULT": '{"conn_type": "spark", "host": "local[2]"}',
            "W2V_SPARK_DAGS": self.home / "dags.toml",
            "PYSPARK_DRIVER_PYTHON": self.home / "driver",
            "PATH": f"{AIRFLOW.parent}:{BIN}:{os.environ['PATH']}",
            "SPARK_HOME": next(BIN.parent.glob("lib/*/site-packages/pyspark")),
        }
        return run(AIRFLOW, *arguments, cwd=self.home, status=status, **environment | changes)

    def sell(self, day, baskets):
        lines = [f"{day}-{n},{item}" for n, row in enumerate(baskets) for item in row.split()]
        (self.home / "orders" / f"{day}.csv").write_text("\n".join(["order,item", *lines]))

    def run(self, day, **options):
        return self.airflow("dags", "test", "shop", day, **options)

    def folder(self, day):
        return self.models / f"{day}T000000Z"

    def latest(self):
        return self.models / (self.models / "latest").read_text().strip()

    def query(self, statement, *values):
        with closing(sqlite3.connect(self.home / "airflow/airflow.db")) as database:
            return database.execute(statement, values).fetchall()

    def tasks(self, day):
        rows = self.query(
            "select task_id, task.state, try_number from task_instance task "
            "join dag_run using (run_id) where date(logical_date) = ?",
            day,
        )
        return {name: (state, tries) for name, state, tries in rows}

    def announced(self):
        events = self.query("select extra from asset_event order by id")
        return [json.loads(extra)["run"][:10] for (extra,) in events]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("shop"))


def baskets(topics, seed):
    return topic_sentences(1500, topics, words=8, length=4, seed=seed)


def test_the_first_day_survives_a_crash_by_resuming(shop):
    shop.sell("2026-01-01", baskets(topics=4, seed=1))
    (shop.home / "crash").touch()
    assert "Resuming after round" in shop.run("2026-01-01")
    assert shop.tasks("2026-01-01")["train"] == ("success", 2)
    assert shop.latest() == shop.folder("2026-01-01")
    assert topic_purity(w2v_spark.load(shop.latest() / "model")) == 1
    assert pq.read_table(shop.latest() / "neighbors").num_rows == 32 * 3
    assert shop.announced() == ["2026-01-01"]


def test_the_second_day_continues_the_first(shop):
    shop.sell("2026-01-02", baskets(topics=5, seed=2))
    shop.run("2026-01-02")
    assert shop.latest() == shop.folder("2026-01-02")
    model = w2v_spark.load(shop.latest() / "model")
    assert model.manifest["settings"]["init_from"] == str(shop.folder("2026-01-01") / "model")
    assert (len(model), topic_purity(model)) == (40, 1)
    assert shop.announced()[-1] == "2026-01-02"


def test_a_rerun_trains_nothing(shop):
    manifest = shop.folder("2026-01-02") / "model/manifest.json"
    before = manifest.read_bytes()
    assert "nothing to do" in shop.run("2026-01-02")
    assert manifest.read_bytes() == before
    assert shop.latest() == shop.folder("2026-01-02")


def test_a_day_that_fails_its_gate_publishes_nothing_and_is_not_retried(shop):
    items, pick = sorted(set(" ".join(baskets(5, 2)).split())), random.Random(3)
    shop.sell("2026-01-03", [" ".join(pick.sample(items, 4)) for _ in range(1500)])
    before = shop.announced()
    assert "the hit rate is" in shop.run("2026-01-03", status=1)
    tasks = shop.tasks("2026-01-03")
    assert (tasks["train"][1], tasks["gate"]) == (1, ("failed", 1))
    assert tasks["neighbors"][0] == tasks["move_latest"][0] == "upstream_failed"
    assert not list(shop.folder("2026-01-03").glob("**/*"))
    assert (shop.latest(), shop.announced()) == (shop.folder("2026-01-02"), before)


def test_a_backfill_leaves_the_pointer_where_it_is(shop):
    shop.sell("2025-12-31", baskets(topics=3, seed=4))
    before = shop.announced()
    shop.run("2025-12-31")
    assert len(w2v_spark.load(shop.folder("2025-12-31") / "model")) == 24
    assert shop.tasks("2025-12-31")["move_latest"][0] == "skipped"
    assert (shop.latest(), shop.announced()) == (shop.folder("2026-01-02"), before)


def test_a_missing_input_is_named_and_not_retried(shop):
    assert "2026-01-04.csv does not exist" in shop.run("2026-01-04", status=1)
    assert shop.tasks("2026-01-04")["train"] == ("failed", 1)
