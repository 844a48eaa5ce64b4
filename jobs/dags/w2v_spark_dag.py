"""Airflow 3 DAGs that train a model, gate it, write its tables and move a `latest` pointer.

They are made from the TOML file of this name, or the one that W2V_SPARK_DAGS names.
"""

import json
import logging
import os
import sys
import tomllib
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pendulum
from airflow.exceptions import AirflowException
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowFailException, AirflowSkipException
from airflow.sdk import DAG, Asset, Connection, ObjectStoragePath, get_current_context, task
from airflow.timetables.base import DataInterval, TimeRestriction
from airflow.timetables.interval import CronDataIntervalTimetable

# Airflow puts only the top of its DAG folder on the path, and these files may lie deeper.
sys.path.append(str(Path(__file__).parent))
from w2v_spark_runs import Calendar, Job, deploy_mode_in, read_failure, run_name

log = logging.getLogger(__name__)


class CronTicks:
    """Asks Airflow's own timetable, so that both agree about daylight saving."""

    def __init__(self, job: Job) -> None:
        self.timetable = CronDataIntervalTimetable(job.schedule, job.timezone)

    def at_or_before(self, moment: datetime) -> datetime:
        return self.timetable.infer_manual_data_interval(run_after=pendulum.instance(moment)).end

    def at_or_after(self, moment: datetime) -> datetime:
        return self.interval_from(moment).start

    def interval_from(self, moment: datetime) -> DataInterval:
        restriction = TimeRestriction(pendulum.instance(moment), None, catchup=True)
        return self.timetable.next_dagrun_info(
            last_automated_data_interval=None, restriction=restriction
        ).data_interval


def calendar_of(job: Job) -> Calendar:
    return Calendar(job, CronTicks(job) if job.schedule else None)


def moment_of(job: Job, context: Any) -> datetime:
    """What a run is named for. One that a person or an asset triggers may have no logical date."""
    run = context["dag_run"]
    if run.run_type in ("scheduled", "backfill"):
        return run.logical_date
    return calendar_of(job).stand_in_for(run.logical_date or run.run_after, run.run_after)


def path_of(job: Job, *names: str) -> ObjectStoragePath:
    return ObjectStoragePath(job.storage_uri(*names), conn_id=job.storage_conn_id)


class SubmitJob(SparkSubmitOperator):
    """Succeeds only if the job has published, and retries only what may go better next time."""

    def __init__(self, *, job: Job, folder: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job, self.folder = job, folder
        self.last_lines: deque[str] = deque(maxlen=1000)

    def render_template_fields(self, context: Any, jinja_env: Any = None) -> None:
        moment = moment_of(self.job, context)
        day = calendar_of(self.job).day(moment)
        own = {"ds": f"{day:%Y-%m-%d}", "ds_nodash": f"{day:%Y%m%d}", "run_name": run_name(moment)}
        if self.job.schedule and context["dag_run"].run_type not in ("scheduled", "backfill"):
            # Airflow would give a manual run the interval before the one of its folder.
            start, end = CronTicks(self.job).interval_from(moment)
            own |= {"data_interval_start": start, "data_interval_end": end}
        super().render_template_fields({**context, **own}, jinja_env)

    def execute(self, context: Any) -> str | None:
        """Returns the reason for a missed gate."""
        output = path_of(self.job, run_name(moment_of(self.job, context)), self.folder)
        before = self.published(output)
        self._hook = self._get_hook()
        try:
            super().execute(context)
        except AirflowException as failure:
            match read_failure(str(failure), self.last_lines):
                case "gate", reason:
                    return reason
                case "mistake", reason:
                    raise AirflowFailException(reason) from None
            raise
        # Airflow keeps the id of a job that succeeded, and would not submit a cleared task again.
        if (state := context.get("task_state_store")) is not None:
            state.clear()
        after = self.published(output)
        if after is None or (after == before and not self.had_nothing_to_do()):
            raise AirflowException(
                f"spark-submit reported no failure, but Airflow finds nothing new at {output}. "
                "See the driver's log, and put `models` where both Spark and Airflow see it."
            )
        return None

    def published(self, output: ObjectStoragePath) -> object:
        """What tells one whole output from the next, or None where there is none."""
        output.fs.invalidate_cache()
        return self.identity(output) if (output / "_SUCCESS").exists() else None

    def identity(self, output: ObjectStoragePath) -> object:
        # Spark names a table's parts anew in each job.
        return {file.name for file in output.iterdir() if file.name.startswith("part-")}

    def had_nothing_to_do(self) -> bool:
        return False

    def _get_hook(self) -> SparkSubmitHook:
        hook = super()._get_hook()
        if not hook._connection["deploy_mode"]:
            # On Kubernetes spark-submit exits with 0 whatever the driver did. The hook reads the
            # pod's status instead, but only if it knows that the driver is on the cluster.
            self._deploy_mode = deploy_mode_in(self.conf or {}, self.properties_file)
            hook = super()._get_hook()
        if "yarn" in hook._connection["master"] and "yarn_track_via_rm_api" not in self.job.spark:
            # Without that interface Airflow cannot find a job again, and would refuse to submit.
            self.durable = self.job.spark.get("durable", False)
        read_output = hook._process_spark_submit_log
        hook._process_spark_submit_log = lambda lines: read_output(self._remember(lines))
        return hook

    def _remember(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self.last_lines.append(line)
            yield line


class Train(SubmitJob):
    def execute(self, context: Any) -> str | None:
        self.application_args += context["ti"].xcom_pull(task_ids="find_previous") or []
        return super().execute(context)

    def identity(self, output: ObjectStoragePath) -> object:
        return (output / "manifest.json").read_bytes()

    def had_nothing_to_do(self) -> bool:
        """A driver on the cluster cannot be heard, so there the cluster's status must do."""
        on_cluster = self._hook._connection["deploy_mode"] == "cluster"
        return on_cluster or any("nothing to do" in line for line in self.last_lines)


def find_previous(job: Job) -> list[str]:
    """Flags for the newest model before this run. `latest` would be wrong for a rerun."""
    # Without its connection the operator would quietly submit to YARN.
    Connection.get(job.spark.get("conn_id", "spark_default"))
    own, models = run_name(moment_of(job, get_current_context())), path_of(job)
    names = [folder.name for folder in models.iterdir()] if models.exists() else []
    for name in calendar_of(job).before(own, names):
        # A model that is being replaced is whole in its staged sibling.
        markers = (path_of(job, name, folder, "_SUCCESS") for folder in ("model", "model.staged"))
        if any(marker.exists() for marker in markers):
            flag = "--init-from" if job.update else "--previous"
            return [f"{flag}={job.uri(name, 'model')}", *job.flags_with_previous]
    log.info("No earlier model is in %s, so this run starts from nothing.", job.models)
    return []


def gate(job: Job) -> dict[str, Any]:
    """Stop a run whose model missed a gate. Returns the figures of one that passed."""
    context = get_current_context()
    if missed := context["ti"].xcom_pull(task_ids="train"):
        raise AirflowFailException(missed)
    model = path_of(job, run_name(moment_of(job, context)), "model")
    manifest = json.loads((model / "manifest.json").read_bytes())
    return {name: manifest.get(name) for name in ("words", "evaluation", "baskets", "previous")}


def move_latest(job: Job, asset: Asset) -> None:
    context, pointer = get_current_context(), path_of(job, "latest")
    own = run_name(moment_of(job, context))
    if pointer.exists() and calendar_of(job).is_newer(newest := pointer.read_text().strip(), own):
        raise AirflowSkipException(f"`latest` stays at the newer run {newest}.")
    # A reader must never find the pointer empty.
    draft = path_of(job, "latest.new")
    draft.write_text(f"{own}\n")
    draft.fs.mv(draft.path, pointer.path)
    context["outlet_events"][asset].extra = {"run": own, "model": job.uri(own, "model")}


def make_dag(name: str, job: Job) -> DAG:
    asset = Asset(name=name, uri=job.uri("latest"))

    def submit(kind: type[SubmitJob], script: str, folder: str, *arguments: str) -> SubmitJob:
        output = job.uri("{{ run_name }}", folder)
        return kind(
            task_id=script,
            job=job,
            folder=folder,
            application=f"{job.jobs}/{script}.py",
            application_args=[*arguments, f"--output={output}", "--overwrite"],
            **{"name": f"{name}-{script}"} | job.spark,
        )

    with DAG(
        name,
        # With data intervals, `ds` is the day that has just ended.
        schedule=job.schedule and CronTicks(job).timetable,
        start_date=job.start_date and calendar_of(job).midnight(job.start_date),
        catchup=False,
        max_active_runs=1,
        default_args={"retries": job.retries, "retry_delay": timedelta(seconds=job.retry_seconds)},
        tags=["w2v-spark"],
    ) as dag:
        config = [f"--config={job.job_file}"] if job.job_file else []
        inputs = [f"--input={path}" for path in job.input]
        train = submit(Train, "train", "model", *config, *inputs, *job.flags, "--resume")
        model = job.uri("{{ run_name }}", "model")
        tables = [
            submit(SubmitJob, table, table, model, f"-k={k}") for table, k in job.tables.items()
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
