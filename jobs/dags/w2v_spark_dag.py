"""Airflow 3 DAGs that train a model, gate it, write its tables and move a `latest` pointer.

They are made from the TOML file of this name, or the one that W2V_SPARK_DAGS names.
"""

import json
import logging
import os
import re
import tomllib
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from airflow.exceptions import AirflowException
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowFailException, AirflowSkipException
from airflow.sdk import DAG, Asset, Connection, ObjectStoragePath, get_current_context, task
from airflow.timetables.interval import CronDataIntervalTimetable
from pydantic import BaseModel

log = logging.getLogger(__name__)

# Names of this form sort as their times do.
RUN_FORMAT, RUN_NAME = "%Y-%m-%dT%H%M%SZ", re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z")
MISTAKE, GATE_MISSED = 2, 3


class Job(BaseModel, extra="forbid"):
    jobs: str
    input: list[str] = []
    models: str
    job_file: str | None = None
    schedule: str | None = None
    start_date: date | None = None
    timezone: str = "UTC"
    update: bool = False
    flags: list[str] = []
    flags_with_previous: list[str] = []
    tables: dict[Literal["neighbors", "recommend"], int] = {"neighbors": 10}
    retries: int = 2
    retry_seconds: float = 300
    storage_conn_id: str | None = None
    spark: dict[str, Any] = {}

    def uri(self, *names: str) -> str:
        return "/".join([self.models.rstrip("/"), *names])

    def path(self, *names: str) -> ObjectStoragePath:
        return ObjectStoragePath(self.uri(*names), conn_id=self.storage_conn_id)


def moment_of(context: Any) -> datetime:
    """A run that a person or an asset triggers may have no logical date."""
    run = context["dag_run"]
    return (run.logical_date or run.run_after).astimezone(UTC)


def run_name(context: Any) -> str:
    return moment_of(context).strftime(RUN_FORMAT)


class SubmitJob(SparkSubmitOperator):
    """Retries only what may go better next time. Returns the reason for a missed gate."""

    def render_template_fields(self, context: Any, jinja_env: Any = None) -> None:
        always = {"ds": f"{moment_of(context):%Y-%m-%d}", "run_name": run_name(context)}
        super().render_template_fields({**context, **always}, jinja_env)

    def execute(self, context: Any) -> str | None:
        try:
            super().execute(context)
        except AirflowException as failure:
            statuses = set(map(int, re.findall(r"code is: (\d+)", str(failure))))
            said = re.findall(r"\berror: (.+)", str(failure)) or ["The job's log has the cause."]
            if GATE_MISSED in statuses:
                return said[-1]
            if MISTAKE in statuses:
                raise AirflowFailException(said[-1]) from None
            raise
        return None


class Train(SubmitJob):
    def execute(self, context: Any) -> str | None:
        self.application_args += context["ti"].xcom_pull(task_ids="find_previous") or []
        return super().execute(context)


def find_previous(job: Job) -> list[str]:
    """Flags for the newest model before this run. `latest` would be wrong for a rerun."""
    # Without its connection the operator would quietly submit to YARN.
    Connection.get(job.spark.get("conn_id", "spark_default"))
    own = run_name(get_current_context())
    names = [folder.name for folder in job.path().iterdir()] if job.path().exists() else []
    for name in sorted(filter(RUN_NAME.fullmatch, names), reverse=True):
        # A model that is being replaced is whole in its staged sibling.
        markers = (job.path(name, folder, "_SUCCESS") for folder in ("model", "model.staged"))
        if name < own and any(marker.exists() for marker in markers):
            flag = "--init-from" if job.update else "--previous"
            return [f"{flag}={job.uri(name, 'model')}", *job.flags_with_previous]
    log.info("No earlier model is in %s, so this run starts from nothing.", job.models)
    return []


def gate(job: Job) -> dict[str, Any]:
    """Stop a run whose model missed a gate. Returns the figures of one that passed."""
    context = get_current_context()
    if missed := context["ti"].xcom_pull(task_ids="train"):
        raise AirflowFailException(missed)
    model = job.path(run_name(context), "model")
    if not (model / "_SUCCESS").exists():
        raise AirflowFailException(
            f"Airflow finds no model at {model}. Put `models` where both Spark and Airflow see it."
        )
    manifest = json.loads((model / "manifest.json").read_bytes())
    return {name: manifest.get(name) for name in ("words", "evaluation", "baskets", "previous")}


def move_latest(job: Job, asset: Asset) -> None:
    context, pointer = get_current_context(), job.path("latest")
    own = run_name(context)
    if pointer.exists() and (newest := pointer.read_text().strip()) > own:
        raise AirflowSkipException(f"`latest` stays at the newer run {newest}.")
    # A reader must never find the pointer empty.
    draft = job.path("latest.new")
    draft.write_text(f"{own}\n")
    draft.fs.mv(draft.path, pointer.path)
    context["outlet_events"][asset].extra = {"run": own, "model": job.uri(own, "model")}


def make_dag(name: str, job: Job) -> DAG:
    model = job.uri("{{ run_name }}", "model")
    asset = Asset(name=name, uri=job.uri("latest"))

    def submit(kind: type[SubmitJob], script: str, *arguments: str) -> SubmitJob:
        return kind(
            task_id=script,
            application=f"{job.jobs}/{script}.py",
            application_args=[*arguments, "--overwrite"],
            **{"name": f"{name}-{script}"} | job.spark,
        )

    with DAG(
        name,
        # With data intervals, `ds` is the day that has just ended.
        schedule=job.schedule and CronDataIntervalTimetable(job.schedule, job.timezone),
        start_date=job.start_date and datetime.combine(job.start_date, datetime.min.time(), UTC),
        catchup=False,
        max_active_runs=1,
        default_args={"retries": job.retries, "retry_delay": timedelta(seconds=job.retry_seconds)},
        tags=["w2v-spark"],
    ) as dag:
        config = [f"--config={job.job_file}"] if job.job_file else []
        inputs = [f"--input={path}" for path in job.input]
        train = submit(
            Train, "train", *config, *inputs, *job.flags, f"--output={model}", "--resume"
        )
        tables = [
            submit(
                SubmitJob, table, model, f"-k={k}", f"--output={job.uri('{{ run_name }}', table)}"
            )
            for table, k in job.tables.items()
        ]
        first = task(task_id="find_previous")(lambda: find_previous(job))()
        passed = task(task_id="gate")(lambda: gate(job))()
        # A backfill's runs go side by side, so only one at a time may touch the pointer.
        last = task(task_id="move_latest", outlets=[asset], max_active_tis_per_dag=1)(
            lambda: move_latest(job, asset)
        )()
        first >> train >> passed >> last
        for table in tables:
            passed >> table >> last
    return dag


_file = Path(os.environ.get("W2V_SPARK_DAGS") or Path(__file__).with_suffix(".toml"))
for _name, _table in tomllib.loads(_file.read_text(encoding="utf-8-sig")).items():
    make_dag(_name, Job(**_table))
