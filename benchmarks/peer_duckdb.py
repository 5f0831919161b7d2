"""DuckDB as a peer. It is timed by its query alone, with its types given and its output unordered.

For sessions on the harder variants it runs two queries, and the faster counts.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
from jobs import Job, fastest, timed

NAME = "DuckDB"
TOTALS = "count(*) AS n, sum(value)::BIGINT AS total, min(value) AS low, max(value) AS high"
TUMBLING = f'SELECT key, "at" // 60000 * 60000 AS s, s + 60000 AS e, {TOTALS} FROM events GROUP BY 1, 2'
SLIDING = f"""SELECT key, p.s - i * 60000 AS s, p.s - i * 60000 + 300000 AS e, sum(n)::BIGINT AS n,
    sum(total)::BIGINT AS total, min(low) AS low, max(high) AS high
    FROM ({TUMBLING}) p, range(5) r(i) GROUP BY 1, 2, 3"""
SESSION = f"""SELECT key, min("at") AS s, max("at") + 30000 AS e, {TOTALS} FROM (
    SELECT *, sum(opens) OVER (PARTITION BY key ORDER BY "at", opens DESC ROWS UNBOUNDED PRECEDING) AS run FROM (
    SELECT key, "at", value,
        coalesce("at" - lag("at") OVER (PARTITION BY key ORDER BY "at") >= 30000, true)::INT AS opens
    FROM events)) GROUP BY key, run"""
# DuckDB's best case: it is told that no id is corrected twice, which retide has to find out.
SURVIVORS = """SELECT * FROM (SELECT * FROM source WHERE op = 'insert')
    ANTI JOIN (SELECT id FROM source WHERE op <> 'insert') USING (id)
    UNION ALL SELECT * FROM source WHERE op = 'update'"""
# Events in one 30 s pane are in one session, so only the panes need sorting.
PANED = f"""SELECT key, min(head) AS s, max(tail) + 30000 AS e, sum(n)::BIGINT AS n, sum(total)::BIGINT AS total,
    min(low) AS low, max(high) AS high FROM (
    SELECT *, sum(opens) OVER (PARTITION BY key ORDER BY head ROWS UNBOUNDED PRECEDING) AS run FROM (
    SELECT *, coalesce(head - lag(tail) OVER (PARTITION BY key ORDER BY head) >= 30000, true)::INT AS opens FROM (
    SELECT key, min("at") AS head, max("at") AS tail, {TOTALS} FROM events GROUP BY key, "at" // 30000)))
    GROUP BY key, run"""
QUERIES = {"tumbling": TUMBLING, "sliding": SLIDING, "session": SESSION}
VARIANTS = {"many-keys", "hot-key", "decimals", "long-ids", "shuffled"}


def tables(job: Job, path: Path) -> str:
    columns = f"id: 'VARCHAR', key: 'VARCHAR', 'at': 'BIGINT', value: '{'DECIMAL(18, 2)' if job.decimal else 'BIGINT'}'"
    if path.suffix == ".csv":
        return f"events AS (FROM read_csv('{path}', header = true, columns = {{{columns}}}))"
    if path.suffix == ".parquet":
        return f"events AS (FROM read_parquet('{path}'))"
    if path.stem == "rfc3339":
        source = f"read_ndjson('{path}', columns = {{{columns.replace('BIGINT', 'TIMESTAMP', 1)}}})"
        return f'events AS (SELECT key, epoch_ms("at") AS "at", value FROM {source})'
    if job.corrected:
        source = f"read_ndjson('{path}', columns = {{{columns}, op: 'VARCHAR'}})"
        return f"source AS (FROM {source}), events AS ({SURVIVORS})"
    return f"events AS (FROM read_ndjson('{path}', columns = {{{columns}}}))"


def query(job: Job, path: Path, rows: str) -> str:
    if job.decimal:
        rows = rows.replace("::BIGINT AS total", "::DECIMAL(18, 2) AS total")
    return f"WITH {tables(job, path)} SELECT key, epoch_ms(s) AS s, epoch_ms(e) AS e, n, total, low, high FROM ({rows})"


def connect() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"preserve_insertion_order": False, "autoinstall_known_extensions": False})
    db.execute("SET enable_progress_bar = false")
    return db


def prepare(job: Job, source: Path, output: Path) -> Callable[[], float]:
    ways = [SESSION, PANED] if job.window == "session" and source.stem in VARIANTS else [QUERIES[job.window]]
    db, copies = connect(), [f"COPY ({query(job, source, rows)}) TO '{output}'" for rows in ways]
    return fastest(*(timed(partial(db.execute, copy), output) for copy in copies))
