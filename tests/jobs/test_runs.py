"""The DAG's decisions. tests/integration/test_airflow.py has them with Airflow's own timetable."""

import tomllib
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.dags.w2v_spark_runs import Calendar, Job, properties_in, run_name

PROJECT = Path(__file__).parents[2]


class Daily:
    def __init__(self, hour, zone):
        self.hour, self.zone = hour, zone

    def near(self, moment):
        days = (moment.date() + timedelta(days) for days in range(-2, 3))
        return [datetime.combine(day, time(self.hour), self.zone).astimezone(UTC) for day in days]

    def at_or_before(self, moment):
        return max(tick for tick in self.near(moment) if tick <= moment)

    def at_or_after(self, moment):
        return min(tick for tick in self.near(moment) if tick >= moment)


def calendar(hour=None, **keys):
    job = Job(jobs="jobs", models="models", **keys)
    return Calendar(job, None if hour is None else Daily(hour, ZoneInfo(job.timezone)))


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("zone", "moment", "day"),
    [
        ("Europe/London", "2026-03-29 00:00", "2026-03-29"),
        ("Europe/London", "2026-03-29 23:00", "2026-03-30"),
        ("Europe/London", "2026-10-24 23:00", "2026-10-25"),
        ("Asia/Ho_Chi_Minh", "2026-01-01 19:00", "2026-01-02"),
    ],
)
def test_the_day_is_that_of_the_jobs_time_zone(zone, moment, day):
    assert calendar(timezone=zone).day(utc(moment)) == date.fromisoformat(day)


@given(
    st.sampled_from(["UTC", "Europe/London", "Asia/Ho_Chi_Minh", "America/Santiago"]),
    st.integers(0, 23),
    st.datetimes(datetime(2026, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)),
)
def test_a_manual_run_takes_the_folder_of_a_scheduled_run(zone, hour, moment):
    days = calendar(hour, timezone=zone)
    later = days.stand_in_for(moment, triggered=moment + timedelta(days=9))
    assert later in days.ticks.near(moment) and days.day(later) == days.day(moment)
    now = days.stand_in_for(moment, triggered=moment)
    assert now == days.ticks.at_or_before(moment)


def test_a_manual_runs_own_folder_gives_way_to_the_scheduled_run_of_its_day():
    days = calendar(2)
    first, second, third = (f"2026-01-0{day}T020000Z" for day in (1, 2, 3))
    manual = "2026-01-02T100000Z"
    names = [first, second, manual, "latest"]
    assert days.before(second, names) == [first]
    assert days.before(third, names) == [second, manual, first]
    assert days.is_newer(third, second) and days.is_newer(manual, first)
    assert not any(days.is_newer(name, second) for name in (manual, second, first, ""))


def test_without_a_schedule_a_day_is_still_learned_once():
    names = ["2026-01-01T090000Z", "2026-01-02T000000Z", "2026-01-02T090000Z"]
    own = run_name(utc("2026-01-02 15:00"))
    by_day = calendar(input=["orders/{{ ds }}.csv"])
    assert by_day.before(own, names) == names[:1]
    assert not by_day.is_newer(names[1], own)
    assert calendar(input=["inbox/ds"]).before(own, names) == names[::-1]


def test_an_azure_container_is_not_taken_for_a_connection():
    models = "abfss://shop@account.dfs.core.windows.net/models/"
    job = Job(jobs="jobs", models=models, storage_conn_id="azure")
    assert job.storage_uri("latest") == "abfs://shop/models/latest"
    assert job.uri("latest") == f"{models}latest"
    with pytest.raises(ValueError, match="storage_conn_id"):
        Job(jobs="jobs", models=models).storage_uri()


def test_a_properties_file_is_read_without_putting_a_secret_on_the_command_line(tmp_path):
    assert properties_in(PROJECT / "conf/spark/yarn.properties")["spark.master"] == "yarn"
    file = tmp_path / "job.properties"
    file.write_text("# Two.\nspark.a = -Dx=1 -Dy\n\n  spark.b:2\n")
    assert properties_in(file) == {"spark.a": "-Dx=1 -Dy", "spark.b": "2"}
    for line, said in ("spark.a 1\\\n2", "backslash"), ("spark.s3a.secret.key x", "would show"):
        file.write_text(line)
        with pytest.raises(ValueError, match=said):
            properties_in(file)


def test_the_sample_job_has_only_flags_that_train_takes(run_cli):
    (table,) = tomllib.loads((PROJECT / "jobs/dags/w2v_spark_dag.toml").read_text()).values()
    status, _, err = run_cli("train", *Job(**table).flags_with_previous, "--previous=model")
    assert status == 2 and "Unknown option" not in err
