"""What the DAG decides: a run's day and folder, the model it follows, and how its job ended.

This needs only pydantic, so it is tested without a scheduler.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any, Literal, Protocol
from zoneinfo import ZoneInfo

from pydantic import BaseModel

RUN_FORMAT, RUN_NAME = "%Y-%m-%dT%H%M%SZ", re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z")
MISTAKE, GATE_MISSED = 2, 3
_AZURE = re.compile(r"(?:abfs|wasb)s?://([^/@]+)@[^/]+")


class Job(BaseModel, extra="forbid"):
    """One table of the TOML file."""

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
        """A place under `models`, as Spark spells it."""
        return "/".join([self.models.rstrip("/"), *names])

    def storage_uri(self, *names: str) -> str:
        """The same for `ObjectStoragePath`, which takes what precedes an @ for a connection."""
        if not (azure := _AZURE.match(uri := self.uri(*names))):
            return uri
        if not self.storage_conn_id:
            raise ValueError(f"Set storage_conn_id to a connection for the account of {uri}.")
        return f"abfs://{azure[1]}{uri[azure.end() :]}"

    @property
    def reads_by_day(self) -> bool:
        return any(re.search(r"{{[^}]*\bds(_nodash)?\b", text) for text in self.input + self.flags)


class Ticks(Protocol):
    """The moments of a schedule."""

    def at_or_before(self, moment: datetime) -> datetime: ...
    def at_or_after(self, moment: datetime) -> datetime: ...


@dataclass(frozen=True)
class Calendar:
    """Names each run for the period whose data it holds. A DAG without a schedule has no ticks."""

    job: Job
    ticks: Ticks | None

    def day(self, moment: datetime) -> date:
        return moment.astimezone(ZoneInfo(self.job.timezone)).date()

    def midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), ZoneInfo(self.job.timezone)).astimezone(UTC)

    def period(self, moment: datetime) -> datetime:
        """The start of the period that a moment stands for. Runs of one period read one input."""
        midnight = self.midnight(self.day(moment))
        if self.ticks is None:
            return midnight if self.job.reads_by_day else moment
        # With a schedule of 02:00, a bare date means its own day and not the one before.
        first = self.ticks.at_or_after(midnight)
        same_day = self.day(first) == self.day(moment)
        return first if same_day and moment < first else self.ticks.at_or_before(moment)

    def stand_in_for(self, moment: datetime, triggered: datetime) -> datetime:
        """The moment of the scheduled run whose folder a manual run takes, if there is one."""
        if self.ticks is None:
            return moment
        period = self.period(moment)
        # A period that has not begun would leave out the one that is still to be trained.
        return period if period <= triggered else self.ticks.at_or_before(moment)

    def rank(self, name: str) -> tuple[datetime, bool, str]:
        """Orders runs by their data. A schedule's own run has more than others of its period."""
        moment = datetime.strptime(name, RUN_FORMAT).replace(tzinfo=UTC)
        period = self.period(moment)
        return period, self.ticks is not None and period == moment, name

    def before(self, own: str, names: Iterable[str]) -> list[str]:
        """The runs of earlier periods, the newest first."""
        ranks = sorted(map(self.rank, filter(RUN_NAME.fullmatch, names)), reverse=True)
        own_period = self.rank(own)[0]
        return [name for period, _, name in ranks if period < own_period]

    def is_newer(self, name: str, own: str) -> bool:
        return bool(RUN_NAME.fullmatch(name)) and self.rank(name) > self.rank(own)


def run_name(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime(RUN_FORMAT)


def read_failure(
    failure: str, output: Sequence[str]
) -> tuple[Literal["gate", "mistake"], str] | None:
    """The kind and the message of a failure that a retry cannot mend, or None for any other."""
    statuses = set(map(int, re.findall(r"code is: (\d+)", failure)))
    errors = [found[1] for line in output if (found := re.search(r"\berror: (.+)", line))]
    # Java exits with 3 too, under -XX:+ExitOnOutOfMemoryError.
    if GATE_MISSED in statuses and (missed := [said for said in errors if "quality gate" in said]):
        return "gate", missed[-1]
    if MISTAKE in statuses:
        return "mistake", errors[-1] if errors else "The job's log has the cause."
    return None


def deploy_mode_in(conf: Mapping[str, Any], properties_file: str | None) -> str | None:
    """The deploy mode that Spark's own properties ask for."""
    if mode := conf.get("spark.submit.deployMode"):
        return str(mode)
    if not properties_file or not Path(properties_file).is_file():
        return None
    text = Path(properties_file).read_text(encoding="utf-8", errors="replace")
    modes = re.findall(r"^\s*spark\.submit\.deployMode[\s=:]+(\w+)", text, re.MULTILINE)
    return modes[-1] if modes else None
