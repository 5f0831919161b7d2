#!/usr/bin/env python3
"""Times `distinct` and percentiles on one large row: large_rows.py RETIDE [RECORDS...].

Each record should cost about the same however large its row is, so the times should grow with the number of records,
and not with its square. `sum` is there to compare with. A command is stopped after a minute.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

SIZES = [2_000, 8_000, 100_000]
AGGREGATES = ["sum:value", "distinct:value", "p99:value"]
WINDOWS = {"tumbling": "--tumbling 1h", "sliding": "--sliding 1h --slide 15m", "session": "--session 1m"}
OTHER_ROWS = 10_000
TIMEOUT_SECONDS = 60
START = "2026-01-01T00:00:00Z"
START_MILLISECONDS = 1_767_225_600_000


def write_records(path: Path, keys: Iterable[str]) -> None:
    """Writes a record for each of `keys`, a millisecond apart. Nearly all their values differ."""
    with path.open("w") as file:
        for nth, key in enumerate(keys):
            record = {"id": f"{key}-{nth}", "key": key, "at": START_MILLISECONDS + nth, "value": nth * 7919 % 1_000_003}
            print(json.dumps(record), file=file)


def run(retide: str, arguments: str) -> float:
    """The seconds that it took, or infinity if it was stopped."""
    began = time.perf_counter()
    try:
        done = subprocess.run(
            [retide, *arguments.split()], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, timeout=TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return float("inf")
    assert done.returncode == 0, done.stderr.decode()
    return time.perf_counter() - began


def measure(retide: str, job: str, records: int) -> dict[str, float]:
    """The seconds that each case takes for one row of so many records."""
    with tempfile.TemporaryDirectory() as scratch:
        large, others = Path(scratch) / "large.ndjson", Path(scratch) / "others.ndjson"
        write_records(large, ["large"] * records)
        write_records(others, (f"other{nth}" for nth in range(OTHER_ROWS)))
        seconds_of = partial(run, retide)
        table = f"table --store {Path(scratch) / 'store.db'}"

        seconds = {"changes": seconds_of(f"window {large} {job} --emit changes")}
        seconds_of(f"{table} create alone {job}")
        seconds["ingest alone"] = seconds_of(f"{table} ingest alone {large}")
        seconds["explain"] = seconds_of(f"{table} explain alone --key large --at {START}")
        # A commit goes record by record only if it has fewer records than half the live rows.
        seconds_of(f"{table} create beside {job}")
        seconds_of(f"{table} ingest beside {others}")
        seconds["ingest beside other rows"] = seconds_of(f"{table} ingest beside {large} --commit-records 2000")
        return seconds


def main(retide: str, *sizes: str) -> None:
    counts = [int(size) for size in sizes] or SIZES
    print(f"{'seconds for so many records':<60}" + "".join(f"{count:>10,}" for count in counts))
    for window, window_flags in WINDOWS.items():
        for ids, id_flags in {"ids": "--id id", "no ids": ""}.items():
            for aggregate in AGGREGATES:
                job = f"--key key --time at --time-unit ms --max-delay 1h {window_flags} {id_flags} --agg {aggregate}"
                results = [measure(retide, job, count) for count in counts]
                for case in results[0]:
                    name = f"{window}, {ids}, {aggregate}, {case}"
                    print(f"{name:<60}" + "".join(f"{result[case]:>10.2f}" for result in results), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
