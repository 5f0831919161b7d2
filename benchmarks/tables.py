#!/usr/bin/env python3
"""Times durable tables: tables.py RETIDE SMALL LARGE [STORE_URL...].

SMALL and LARGE come from workload.py, with ten times the events in LARGE. A SQLite file is always measured.
Set the servers to sync every write.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOB = "--key key --time at --agg count,sum:value,min:value,max:value --session 30s --id id --op op --max-delay 5s"
JOB += " --lateness 2m"


def run(command: str, stdin: str = "") -> tuple[float, float]:
    """The seconds that it took, and its peak memory in MB."""
    began = time.perf_counter()
    process = subprocess.Popen(
        command.split(), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    assert process.stdin and process.stderr
    process.stdin.write(stdin.encode())
    process.stdin.close()
    complaint = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) < 2, complaint
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def ingest(table: str, folder: str, flags: str = "") -> tuple[float, float]:
    run(f"{table} drop bench")
    run(f"{table} create bench {JOB} {flags}")
    return run(f"{table} ingest bench {folder}/corrections.ndjson")


def main(retide: str, small: str, large: str, *urls: str) -> None:
    with tempfile.TemporaryDirectory(dir=large) as scratch:
        for url in [f"{scratch}/store.db", *urls]:
            table, name = f"{retide} table --store {url}", url.split(":")[0] if url in urls else "sqlite"
            window = f"{retide} window {large}/corrections.ndjson {JOB} --output {Path(scratch) / 'rows.csv'}"
            rounds = [(run(window)[0], ingest(table, large)[0]) for _ in range(3)]
            plain, durable = (statistics.median(times) for times in zip(*rounds, strict=True))
            print(f"{name}: window {plain:.2f} s, ingest {durable:.2f} s: {durable / plain:.1f}x")

            figures = []
            for folder in (small, large):
                _, memory = ingest(table, folder, "--remember 5m")
                query = statistics.median(run(f"{table} rows bench --key k7")[0] for _ in range(9))
                # A retraction of an unknown id loads the engine, and commits.
                retraction = '{"id":"none","op":"delete"}\n'
                restart = statistics.median(run(f"{table} ingest bench", retraction)[0] for _ in range(9))
                figures.append((memory, restart * 1000, query * 1000))
            for what, short, long in zip(("memory MB", "restart ms", "one key ms"), *figures, strict=True):
                print(f"{name}: {what} {short:.1f}, with ten times the history {long:.1f}: {long / short:.2f}x")
            run(f"{table} drop bench")


if __name__ == "__main__":
    main(*sys.argv[1:])
