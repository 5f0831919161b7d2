#!/usr/bin/env python3
"""Measures a table of a month of usage, from a file that usage.py wrote. It needs GNU time."""

import argparse
import http.client
import json
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import usage

COLUMNS = "id UUID, op LowCardinality(String), customer String, time DateTime64(3), model LowCardinality(String)"
COLUMNS += ", tokens Int64"
# An id has at most one amendment or retraction, and its retries are equal to its first record.
EXPECTED_ROWS = """
WITH corrections AS (SELECT * FROM records WHERE op != 'insert'),
events AS (
    SELECT customer, tokens FROM (SELECT DISTINCT id, customer, tokens FROM records WHERE op = 'insert')
    ANTI JOIN corrections USING (id)
    UNION ALL SELECT customer, arg_max(tokens, position) FROM corrections GROUP BY id, customer
    HAVING arg_max(op, position) = 'update')
SELECT customer, count(*), sum(tokens), min(tokens), max(tokens) FROM events GROUP BY customer ORDER BY customer
"""


def new_record(day: str = "2026-01-20") -> str:
    return f'{{"id":"{uuid.uuid4()}","customer":"cus_1","time":"{day}T00:00:00Z","tokens":1}}\n'


def report(name: str, value: float) -> None:
    print(f"{name}: {value:.3f}", flush=True)


@dataclass
class Ran:
    seconds: float
    megabytes: float
    output: str


@dataclass
class Store:
    retide: str
    url: str

    def run(self, arguments: str, stdin: str = "") -> Ran:
        """Runs one `retide table` command, as a whole process."""
        command = ["time", "-f", "%M", self.retide, "table", "--store", self.url, *shlex.split(arguments)]
        began = time.perf_counter()
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=True)
        return Ran(time.perf_counter() - began, int(done.stderr.split()[-1]) / 1000, done.stdout)

    @contextmanager
    def server(self) -> Iterator[http.client.HTTPConnection]:
        """Starts a server, and kills it at the end."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        command = [self.retide, "serve", "--store", self.url, "--listen", f"127.0.0.1:{port}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                assert process.stderr and process.stderr.readline(), "the server did not start"
                yield http.client.HTTPConnection("127.0.0.1", port)
            finally:
                process.kill()


def request(server: http.client.HTTPConnection, path: str, body: str | None = None) -> float:
    """The seconds that a GET takes, or a POST if there is a body."""
    began = time.perf_counter()
    server.request("POST" if body else "GET", f"/v1/tables/usage/{path}", body)
    response = server.getresponse()
    answer = response.read()
    assert response.status == 200, answer
    return time.perf_counter() - began


def differing_rows(store: Store, source: str) -> int:
    database = duckdb.connect()
    database.sql("SET enable_progress_bar = false")
    types = "{id: UUID, op: VARCHAR, customer: VARCHAR, tokens: INT}"
    read = f"SELECT row_number() OVER () AS position, * FROM read_json('{source}', columns = {types})"
    database.sql(f"CREATE TABLE records AS {read}")
    expected = {",".join(map(str, row)) for row in database.sql(EXPECTED_ROWS).fetchall()}
    rows = [line.split(",") for line in store.run("rows usage --output-format csv").output.splitlines()[1:]]
    return len(expected ^ {",".join(row[:1] + row[3:7]) for row in rows})


def clickhouse_seconds(source: str) -> float:
    """A synced insert into a ReplacingMergeTree, which keeps no changelog and leaves the sums to each later query."""
    from chdb.session import Session

    with tempfile.TemporaryDirectory() as folder:
        session = Session(folder)
        engine = "ReplacingMergeTree ORDER BY (customer, id) SETTINGS fsync_after_insert = 1"
        session.query(f"CREATE TABLE events ({COLUMNS}) ENGINE = {engine}")
        began = time.perf_counter()
        rows = f"file('{Path(source).resolve()}', JSONEachRow, '{COLUMNS}')"
        session.query(f"INSERT INTO events SELECT * FROM {rows} SETTINGS date_time_input_format = 'best_effort'")
        seconds = time.perf_counter() - began
        session.close()
    return seconds


def serve(store: Store, posts: int) -> None:
    """Posts single records to one server, kills it, and posts to another."""
    with store.server() as second:
        with store.server() as first:
            report("a page of rows s", statistics.median(request(first, "rows") for _ in range(9)))
            waits = [request(first, "events", new_record()) for _ in range(posts)]
        report("first post to another server s", request(second, "events", new_record()))
    report("median post s", statistics.median(waits))
    # The first post loads the table.
    report("slowest post s", max(waits[1:]))


def audit(store: Store) -> None:
    """Looks events up, and then retracts about 10,000 of them."""
    few = store.run("events usage --key cus_40000")
    report("a small key's events s", few.seconds)
    ids = [json.loads(line)["id"] for line in few.output.splitlines()]
    lookups = [store.run(f"events usage --id {id}") for id in ids[:: max(1, len(ids) // 9)]]
    assert all(lookup.output.count("\n") == 1 for lookup in lookups)
    report("one event by id ms", 1000 * statistics.median(lookup.seconds for lookup in lookups))
    many = store.run("events usage --key cus_0")
    report("the largest key's events a second", many.output.count("\n") / many.seconds)
    report("the largest key's events MB", many.megabytes)

    def live_events() -> int:
        return int(json.loads(store.run("status usage").output)["live_events"])

    # A third of the events have each model, and they are spread evenly over 31 days.
    before = live_events()
    start = datetime(2026, 1, 10)
    end = start + timedelta(days=31) * 30_000 / before
    retraction = store.run(f"""retract usage --from {start:%FT%T} --to {end:%FT%T} --filter "model = 'large'" """)
    report("events retracted by a time and a filter", before - live_events())
    report("retracting them s", retraction.seconds)
    report("retracting them MB", retraction.megabytes)
    # With no key or time, every record must be read.
    before = live_events()
    retraction = store.run(f"retract usage --filter 'tokens between 1000 and {999 + max(1, 40_000_000 // before)}'")
    report("events retracted by a filter alone", before - live_events())
    report("retracting those s", retraction.seconds)
    report("retracting those MB", retraction.megabytes)


def adjust(store: Store) -> None:
    """Posts single records in turn: to the open month, and to the closed one, where each books an adjustment."""
    stored = [json.loads(line)["record"] for line in store.run("events usage --key cus_100").output.splitlines()]
    waits: dict[str, list[float]] = {"an ordinary post": [], "a late event": [], "a refund": []}
    with store.server() as server:
        # The first post loads the table.
        request(server, "events", new_record("2026-02-20"))
        for record in stored[:500]:
            waits["an ordinary post"].append(request(server, "events", new_record("2026-02-20")))
            waits["a late event"].append(request(server, "events", new_record()))
            waits["a refund"].append(request(server, "events", json.dumps({"id": record["id"], "op": "delete"})))
    assert store.run("adjustments usage").output.count("\n") == 2 * len(waits["a refund"])
    for name, seconds in waits.items():
        report(f"{name} ms", 1000 * statistics.median(seconds))


def close_many_keys(store: Store, keys: int, folder: str) -> None:
    duckdb.sql(f"COPY (SELECT 'cus_' || i AS k, 1 AS t FROM range({keys}) r(i)) TO '{folder}/keys.csv'")
    store.run("create keys --time t --key k --tumbling 10")
    store.run(f"ingest keys {folder}/keys.csv")
    closing = store.run("advance keys --to 10")
    assert store.run("rows keys --output-format csv").output.count(",final") == keys
    report("closing many keys s", closing.seconds)
    report("closing many keys MB", closing.megabytes)
    store.run("drop keys")


def backfill(store: Store, name: str, job: str, same_as: str) -> None:
    """Creates a child with this job, which is that of the table `same_as`."""
    ran = store.run(f"create child --from-table usage {job}")
    report(f"{name} s", ran.seconds)
    report(f"{name} MB", ran.megabytes)
    assert store.run("rows child").output == store.run(f"rows {same_as}").output
    store.run("drop child")


def by_model(store: Store, job: str, source: str) -> None:
    """Compares an ingest and a backfill of a job with only three keys."""
    job = job.replace("--key customer", "--key model")
    store.run(f"create direct {job}")
    report("ingest by model s", store.run(f"ingest direct {source}").seconds)
    backfill(store, "backfill by model", job, "direct")
    store.run("drop direct")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("retide")
    parser.add_argument("file")
    parser.add_argument("--store", help="a store's URL, instead of a new SQLite file")
    parser.add_argument("--session", metavar="GAP", help="compute sessions instead of months")
    parser.add_argument("--check", action="store_true", help="compare the rows with DuckDB's")
    parser.add_argument("--peer", action="store_true", help="time ClickHouse too")
    parser.add_argument("--posts", type=int, help="post this many single records to a server")
    parser.add_argument("--audit", action="store_true", help="also list and retract events")
    parser.add_argument("--keys", type=int, help="also close a window of this many keys")
    parser.add_argument("--backfill", action="store_true", help="also create a table with --from-table")
    parser.add_argument("--by-model", action="store_true", help="also ingest and backfill a table of three keys")
    parser.add_argument("--adjust", action="store_true", help="also book adjustments after the close")
    parser.add_argument("--erase", action="store_true", help="also erase a key")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = Store(args.retide, args.store or f"{folder}/usage.db")
        job = usage.JOB.replace("--tumbling 1mo", f"--session {args.session}") if args.session else usage.JOB
        store.run(f"create usage {job} {'--adjust forever' if args.adjust else ''}")
        ingest = store.run(f"ingest usage {args.file}")
        report("ingest s", ingest.seconds)
        report("ingest MB", ingest.megabytes)
        if not args.store:
            report("disk MB", sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6)
        if args.backfill:
            backfill(store, "backfill", job, "usage")
        if args.by_model:
            by_model(store, job, args.file)
        if args.peer:
            report("ClickHouse s", clickhouse_seconds(args.file))
        if args.check:
            report("rows that differ from DuckDB's", differing_rows(store, args.file))
        report("restart and commit s", store.run("ingest usage", new_record()).seconds)
        report("one key s", store.run("rows usage --key cus_40000").seconds)
        report("explain s", store.run("explain usage --key cus_40000 --at 2026-01-05").seconds)
        if args.audit:
            audit(store)
        if args.posts:
            serve(store, args.posts)
        report("closing the month s", store.run("advance usage --to 2026-02-01").seconds)
        report("explain after the close s", store.run("explain usage --key cus_40000 --at 2026-01-05").seconds)
        if args.adjust:
            adjust(store)
        if args.erase:
            erasure = store.run("erase usage --key cus_100")
            report("erasing a key s", erasure.seconds)
            report("erasing a key MB", erasure.megabytes)
        if args.keys:
            close_many_keys(store, args.keys, folder)
        if args.store:
            store.run("drop usage")


if __name__ == "__main__":
    main()
