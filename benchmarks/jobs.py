"""The jobs that race.py times, and what it asks of a peer."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, Protocol


class Job(NamedTuple):
    file: str
    window: Literal["tumbling", "sliding", "session"]
    flags: str

    @property
    def corrected(self) -> bool:
        return "--op" in self.flags

    @property
    def decimal(self) -> bool:
        return self.file == "decimals.ndjson"


class Unsupported(Exception):
    """A peer cannot do a job, for the reason given."""


class Peer(Protocol):
    NAME: str

    def prepare(self, job: Job, source: Path, output: Path) -> Callable[[], float]:
        """A function that writes the job's rows to `output`, as CSV with a header, and gives the seconds it took."""


def timed(action: Callable[[], object], output: Path) -> Callable[[], float]:
    def seconds() -> float:
        output.unlink(missing_ok=True)
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    return seconds


def fastest(*runs: Callable[[], float]) -> Callable[[], float]:
    """Tries each way in every round, where the best depends on the input or the machine."""
    return lambda: min(run() for run in runs)


CORRECTIONS = "--session 30s --id id --op op --max-delay 5s --lateness 2m"
JOBS = {
    "tumbling": Job("events.ndjson", "tumbling", "--tumbling 1m --max-delay 5s"),
    "sliding": Job("events.ndjson", "sliding", "--sliding 5m --slide 1m --max-delay 5s"),
    "session": Job("events.ndjson", "session", "--session 30s --max-delay 5s"),
    "session-csv": Job("events.csv", "session", "--session 30s --max-delay 5s"),
    "session-unbounded": Job("events.ndjson", "session", "--session 30s"),
    "corrections": Job("corrections.ndjson", "session", CORRECTIONS),
    "session-parquet": Job("events.parquet", "session", "--session 30s --max-delay 5s"),
    "session-rfc3339": Job("rfc3339.ndjson", "session", "--session 30s --max-delay 5s"),
    "session-wide": Job("wide.ndjson", "session", "--session 30s --max-delay 5s"),
    "session-many-keys": Job("many-keys.ndjson", "session", "--session 30s --max-delay 5s"),
    "session-hot-key": Job("hot-key.ndjson", "session", "--session 30s --max-delay 5s"),
    "session-decimals": Job("decimals.ndjson", "session", "--session 30s --max-delay 5s"),
    "corrections-long-ids": Job("long-ids.ndjson", "session", CORRECTIONS),
    "session-shuffled": Job("shuffled.ndjson", "session", "--session 30s"),
    "tumbling-many-keys": Job("many-keys.ndjson", "tumbling", "--tumbling 1m --max-delay 5s"),
    "tumbling-shuffled": Job("shuffled.ndjson", "tumbling", "--tumbling 1m"),
}
