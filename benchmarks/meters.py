#!/usr/bin/env python3
"""Times what meters cost on the usage workload: meters.py RETIDE FILE [ROUNDS]. FILE comes from usage.py.

Expressions and schedules are timed against the same job without them, and gauges and counters against DuckDB's `lag`.
The two sides run in turn. The exit status is 1 if any row differs from DuckDB's.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from jobs import timed
from peer_duckdb import connect
from race import in_turn
from usage import JOB

# The filter passes every record, so that the engine has as much to do as without it.
EXPRESSIONS = [
    *("--filter", "model in ('small', 'medium', 'large') and tokens < 4000"),
    *("--field", "cost=tokens * 0.002 + 0.01", "--field", "large=case when tokens >= 2000 then 1 end"),
]
ZONES = ["America/New_York", "Europe/Paris", "Asia/Tokyo", "UTC"]
BASE = JOB.partition(" --agg")[0].split()

SAMPLES = """WITH source AS MATERIALIZED (SELECT *, row_number() OVER () AS n FROM read_ndjson('{path}',
        columns = {{id: 'UUID', op: 'VARCHAR', customer: 'VARCHAR', 'time': 'TIMESTAMP', tokens: 'BIGINT'}})),
    samples AS (SELECT customer, date_trunc('month', "time")::TIMESTAMP AS s, s + INTERVAL 1 MONTH AS e, "time", tokens,
            {lags}
        FROM source SEMI JOIN (SELECT max(n) AS n FROM source GROUP BY id) USING (n) WHERE op <> 'delete'
        WINDOW w AS (PARTITION BY customer ORDER BY "time", id))
    SELECT customer, s, e, {total} FROM samples GROUP BY ALL"""
# Each has its flags, and the parts of DuckDB's query.
# The integral is in token-milliseconds, which are whole numbers.
# The workload is one month, so DuckDB is spared carrying a level from one window into the next.
LOOK_BACKS = {
    "integral": (
        ["--agg", "integral:tokens", "--per", "1ms"],
        'lead("time") OVER w AS until',
        'sum(tokens * (epoch_ms(least(until, e)) - epoch_ms("time")))',
    ),
    "increase": (
        ["--agg", "increase:tokens"],
        "lag(tokens) OVER w AS previous",
        "coalesce(sum(CASE WHEN tokens < previous THEN tokens ELSE tokens - previous END), 0)",
    ),
}


def window(retide: str, source: Path, output: Path, *flags: str) -> Callable[[], float]:
    command = [retide, "window", str(source), *flags, "--output", str(output)]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True), output)


def write_schedule(path: Path) -> None:
    """A line for each customer, which starts on some day and minute of December."""
    lines = (
        f"cus_{n},2025-12-{1 + n % 31:02}T{n % 24:02}:{n % 60:02},1mo,{ZONES[n % len(ZONES)]}\n" for n in range(50_000)
    )
    path.write_text("customer,from,every,timezone\n" + "".join(lines))


def race_duckdb(retide: str, source: Path, folder: Path, name: str, rounds: int) -> int:
    """Prints one line, and gives the number of rows that differ."""
    flags, lags, total = LOOK_BACKS[name]
    ours, theirs = folder / "retide.csv", folder / "duckdb.csv"
    query = SAMPLES.format(path=source, lags=lags, total=total)
    with connect() as db:
        peer = timed(lambda: db.sql(f"COPY ({query}) TO '{theirs}'"), theirs)
        mine, other, ratio = in_turn(window(retide, source, ours, *BASE, *flags), peer, rounds)
        columns = "{k: 'VARCHAR', s: 'TIMESTAMP', e: 'TIMESTAMP', total: 'DECIMAL(38, 3)'}"
        a, b = (f"FROM read_csv('{path}', header = true, columns = {columns})" for path in (ours, theirs))
        wrong = int(
            db.sql(f"SELECT count(*) FROM (({a} EXCEPT ALL {b}) UNION ALL ({b} EXCEPT ALL {a}))").fetchall()[0][0]
        )
    print(f"{name}: retide {mine:.2f} s, DuckDB {other:.2f} s, {ratio:.1f}x, {wrong} rows differ", flush=True)
    return wrong


def main(retide: str, file: str, rounds: str = "5") -> bool:
    source = Path(file)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        output, schedule = folder / "retide.csv", folder / "schedule.csv"
        write_schedule(schedule)
        plain = window(retide, source, output, *JOB.split())
        variants = {
            "a filter and two computed fields": [*BASE, "--agg", "count,sum:cost,count:large,max:cost", *EXPRESSIONS],
            "a schedule for each customer": [*JOB.split(), "--schedule", str(schedule)],
        }
        for what, flags in variants.items():
            without, with_it, ratio = in_turn(plain, window(retide, source, output, *flags), int(rounds))
            print(f"{what}: {with_it:.2f} s against {without:.2f} s, {ratio - 1:+.0%}", flush=True)
        return any([race_duckdb(retide, source, folder, name, int(rounds)) for name in LOOK_BACKS])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
