"""ClickHouse as a peer, through chdb. It is timed by its query alone, with its types given and its output unordered.

For sessions it runs two queries, and the faster counts.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import chdb
from jobs import Job, fastest, timed

NAME = "ClickHouse"
TOTALS = "count() AS n, sum(value) AS total, min(value) AS low, max(value) AS high"
TUMBLING = f"SELECT key, intDiv(at, 60000) * 60000 AS s, s + 60000 AS e, {TOTALS} FROM events GROUP BY key, s"
SLIDING = f"""SELECT key, p.s - i * 60000 AS s, s + 300000 AS e,
    sum(p.n) AS n, sum(p.total) AS total, min(p.low) AS low, max(p.high) AS high
    FROM ({TUMBLING}) AS p ARRAY JOIN range(5) AS i GROUP BY key, s"""
BY_WINDOW_FUNCTIONS = f"""SELECT key, min(at) AS s, max(at) + 30000 AS e, {TOTALS} FROM (
    SELECT *, sum(opens) OVER (PARTITION BY key ORDER BY at, opens DESC ROWS UNBOUNDED PRECEDING) AS run FROM (
    SELECT key, at, value, at - lagInFrame(at) OVER (PARTITION BY key ORDER BY at ROWS 1 PRECEDING) >= 30000 AS opens
    FROM events)) GROUP BY key, run"""
BY_ARRAYS = """SELECT key, run[1].1 AS s, run[-1].1 + 30000 AS e, length(run) AS n,
    arraySum(run.2) AS total, arrayMin(run.2) AS low, arrayMax(run.2) AS high
    FROM (SELECT key, arraySort(event -> event.1, groupArray((at, value))) AS sorted FROM events GROUP BY key)
    ARRAY JOIN arraySplit((event, gap) -> gap >= 30000, sorted, arrayDifference(sorted.1)) AS run"""
QUERIES = {"tumbling": [TUMBLING], "sliding": [SLIDING], "session": [BY_WINDOW_FUNCTIONS, BY_ARRAYS]}
# As DuckDB is, it is told that no id is corrected twice.
SURVIVORS = """SELECT key, at, value FROM source
    WHERE op = 'update' OR (op = 'insert' AND id NOT IN (SELECT id FROM source WHERE op != 'insert'))"""


def tables(job: Job, path: Path) -> str:
    columns = f"key String, at Int64, value {'Decimal(18, 2)' if job.decimal else 'Int64'}"
    if path.stem == "rfc3339":
        source = f"file('{path}', JSONEachRow, 'key String, at DateTime64(3), value Int64')"
        return f"events AS (SELECT key, toUnixTimestamp64Milli(s.at) AS at, value FROM {source} AS s)"
    if job.corrected:
        source = f"file('{path}', JSONEachRow, '{columns}, id String, op LowCardinality(String)')"
        return f"source AS (SELECT * FROM {source}), events AS ({SURVIVORS})"
    syntax = {".csv": "CSVWithNames", ".parquet": "Parquet", ".ndjson": "JSONEachRow"}[path.suffix]
    return f"events AS (SELECT * FROM file('{path}', {syntax}, '{columns}'))"


def query(job: Job, path: Path, rows: str, output: Path) -> str:
    bounds = "fromUnixTimestamp64Milli(s, 'UTC') AS start, fromUnixTimestamp64Milli(e, 'UTC') AS end"
    return f"""INSERT INTO FUNCTION file('{output}', CSVWithNames)
        WITH {tables(job, path)} SELECT key, {bounds}, n, total, low, high FROM ({rows})
        SETTINGS date_time_input_format = 'best_effort'"""


def prepare(job: Job, source: Path, output: Path) -> Callable[[], float]:
    connection = chdb.connect(":memory:")
    inserts = [query(job, source.resolve(), rows, output.resolve()) for rows in QUERIES[job.window]]
    return fastest(*(timed(partial(connection.query, insert), output) for insert in inserts))
