"""Which days an updated model learns, whatever happens to their runs."""

from contextlib import suppress
from pathlib import Path

import pyspark
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.dags.w2v_spark_runs import (
    MOST_TRIES,
    Chain,
    HadoopFolder,
    Job,
    Ledger,
    Outcome,
    models_in,
)
from tests.jobs.test_runs import calendar


def name(day):
    return f"2026-01-{day:02}T020000Z"


class Shop:
    """A model is the list of its days. `faults` has the status, or "crash", of a day's job."""

    def __init__(self):
        self.models, self.faults, self.jobs, self.stored = {}, {}, [], "{}"

    def run(self, day, is_whole=True):
        days = calendar(2, input=["orders/{{ ds }}"])
        chain = Chain(days, list(self.models), self.ledger, self.save, self.train)
        with suppress(ConnectionError):
            return chain.run(name(day), is_whole)

    def save(self, ledger):
        self.stored = ledger.model_dump_json()

    def train(self, step):
        self.jobs.append(day := int(step.day[8:10]))
        if (fault := self.faults.get(day)) == "crash":
            raise ConnectionError
        if fault:
            return Outcome(status=fault, message=f"Day {day} is bad.")
        days = self.models[step.base] if step.base else []
        self.models[step.into] = days + [day] * (day not in days)
        return Outcome(status="unchanged" if day in days else "published")

    @property
    def ledger(self):
        return Ledger.model_validate_json(self.stored)

    @property
    def newest(self):
        return self.models[max(self.models)]


@pytest.fixture
def shop():
    return Shop()


@pytest.mark.parametrize("fault", ["crash", "refused", "no_data"])
@pytest.mark.parametrize("failed", [1, 2])
def test_the_next_run_takes_a_failed_day_first(shop, failed, fault):
    shop.faults = {failed: fault}
    for day in range(1, failed + 1):
        shop.run(day)
    shop.faults = {}
    shop.run(4)
    assert (shop.newest, shop.ledger) == ([1, 2, 3, 4], Ledger())


def test_no_model_is_made_past_a_day_that_is_still_refused(shop):
    shop.run(1)
    shop.faults = {2: "refused"}
    outcome, _ = shop.run(3)
    assert outcome.status == "refused" and name(2) in outcome.message
    assert shop.newest == [1]


@pytest.mark.parametrize(("fault", "tries"), [("no_data", MOST_TRIES), ("missed_gate", 1)])
def test_a_day_that_cannot_be_learned_is_passed_and_stays_on_record(shop, fault, tries):
    shop.faults = {2: fault}
    for day in range(1, 9):
        shop.run(day)
    assert (shop.newest, shop.jobs.count(2)) == ([1, 3, 4, 5, 6, 7, 8], tries)
    assert shop.ledger.left_out[name(2)].reason == "Day 2 is bad."
    shop.faults = {}
    assert shop.run(2) == (Outcome(status="published"), name(8))
    assert (shop.newest[-1], shop.ledger.left_out) == (2, {})


def test_data_that_comes_two_days_late_is_learned_with_no_help(shop):
    shop.faults = {2: "no_data"}
    for day in (1, 2, 3):
        shop.run(day)
    shop.faults = {}
    shop.run(4)
    assert shop.newest == [1, 3, 4, 2]


def test_a_rerun_of_the_newest_day_keeps_a_backfilled_one(shop):
    for day in (5, 6, 1, 6):
        shop.run(day)
    assert shop.newest == [5, 6, 1]


def test_a_day_that_was_not_over_is_trained_again(shop):
    shop.run(1, is_whole=False)
    shop.run(2)
    assert shop.jobs == [1, 1, 2]


def test_a_learned_day_whose_input_is_gone_is_not_called_left_out(shop):
    shop.run(1)
    shop.run(2)
    shop.faults = {1: "no_data"}
    shop.run(1)
    assert shop.ledger == Ledger()


FAULTS = st.dictionaries(st.integers(1, 6), st.sampled_from(["crash", "refused", "no_data"]))


@given(st.lists(st.tuples(st.integers(1, 6), FAULTS), max_size=12))
def test_every_day_that_ran_is_learned_or_on_record(runs):
    shop = Shop()
    for day, shop.faults in [*runs, (7, {})]:
        shop.run(day)
    left_out = {int(day[8:10]) for day in shop.ledger.left_out}
    assert {day for day, _ in runs} <= {*shop.newest, *left_out}
    assert not shop.ledger.due


def test_sparks_own_hadoop_shell_reads_and_writes_the_folder(tmp_path, monkeypatch):
    home = Path(pyspark.__file__).parent
    monkeypatch.setenv("SPARK_HOME", str(home))
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=":")
    (tmp_path / "core-site.xml").write_text("<configuration/>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    markers = ("model/_SUCCESS", "model.checkpoint/_SUCCESS", "model/_staged-1/_READY")
    for day, marker in enumerate(markers, 1):
        (tmp_path / name(day) / marker).parent.mkdir(parents=True)
        (tmp_path / name(day) / marker).touch()
    folder = HadoopFolder(Job(jobs="jobs", models=tmp_path.as_uri()))
    assert folder.read("latest") is None
    folder.write("latest", "Huế\n")
    assert folder.read("latest") == "Huế\n"
    assert models_in(folder.find) == [name(1), name(3)]
