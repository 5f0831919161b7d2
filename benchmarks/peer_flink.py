"""Flink SQL as a peer, on a local cluster with parallelism 2 that listens on loopback only.

It needs Java 17, and FLINK_LIB set to the folder of Flink's jars, such as pyflink/lib in PyPI's apache-flink-libraries.
The time is the job's net runtime as Flink reports it, which leaves out starting the JVM and the cluster, and planning.
Also untimed, the input is dealt into two files, and the JVM warms up by running the job on the first 16 MiB.
Where both batch and streaming mode suit a job, it runs in both, and the faster counts. Standard error shows each time.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from jobs import Job, Unsupported

NAME = "Flink"
LIB = Path(os.environ.get("FLINK_LIB", ""))
if not any(LIB.glob("flink-dist*.jar")):
    sys.exit("Set FLINK_LIB to the folder that has flink-dist*.jar, such as pyflink/lib in apache-flink-libraries.")

WARM_UP_MIB = 16
ADDRESSES = (
    "rest.address rest.bind-address jobmanager.rpc.address jobmanager.bind-host taskmanager.host taskmanager.bind-host"
)
OPTIONS = dict.fromkeys(ADDRESSES.split(), "127.0.0.1") | {
    "parallelism.default": "2",
    "pipeline.object-reuse": "true",
    "table.local-time-zone": "UTC",
    "taskmanager.memory.managed.size": "2g",
    "taskmanager.memory.network.min": "256m",
    "taskmanager.memory.network.max": "256m",
}
JVM = ["-Xmx6g", "-Xms2g", "-XX:+UseParallelGC"]
TOTALS = "count(*) AS n, sum(`value`) AS total, min(`value`) AS low, max(`value`) AS high"
BY_WINDOW = "GROUP BY key, window_start, window_end"
TUMBLING = f"""SELECT key, window_start, window_end, {TOTALS}
    FROM TUMBLE(TABLE events, DESCRIPTOR(t), INTERVAL '1' MINUTE) {BY_WINDOW}"""
SLIDING = f"""SELECT key, window_start, window_end, {TOTALS}
    FROM HOP(TABLE events, DESCRIPTOR(t), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE) {BY_WINDOW}"""
# Flink joins events that are exactly a gap apart, and retide does not. A millisecond less makes the rows equal.
SESSION = f"""SELECT key, window_start, window_end + INTERVAL '0.001' SECOND, {TOTALS}
    FROM SESSION(TABLE events PARTITION BY key, DESCRIPTOR(t), INTERVAL '29.999' SECOND) {BY_WINDOW}"""
# Batch mode has no SESSION. Events in one 30 s pane are in one session, so only the panes need sorting.
BATCH_SESSION = f"""SELECT key, TO_TIMESTAMP_LTZ(min(head), 3), TO_TIMESTAMP_LTZ(max(tail) + 30000, 3),
    sum(n), sum(total), min(low), max(high) FROM (
    SELECT *, sum(opens) OVER (PARTITION BY key ORDER BY head ROWS UNBOUNDED PRECEDING) AS run FROM (
    SELECT *, CASE WHEN head - lag(tail) OVER (PARTITION BY key ORDER BY head) < 30000 THEN 0 ELSE 1 END AS opens FROM (
    SELECT key, min(`at`) AS head, max(`at`) AS tail, {TOTALS} FROM events GROUP BY key, `at` / 30000)))
    GROUP BY key, run"""
EPOCH_MS = "EXTRACT(EPOCH FROM `at`) * 1000 + MOD(EXTRACT(MILLISECOND FROM `at`), 1000)"
# Like DuckDB, it is told that no id is corrected twice.
SURVIVORS = """SELECT * FROM source s WHERE op = 'insert'
    AND NOT EXISTS (SELECT 1 FROM source c WHERE c.op <> 'insert' AND c.id = s.id)
    UNION ALL SELECT * FROM source WHERE op = 'update'"""


def modes(job: Job) -> list[str]:
    """Streaming needs a bound on disorder, and its SESSION neither splits nor shrinks after a retraction."""
    return ["batch", "streaming"] if "--max-delay" in job.flags and not job.corrected else ["batch"]


def script(job: Job, mode: str, source: Path, sink: Path) -> str:
    measure = "DECIMAL(18, 2)" if job.decimal else "BIGINT"
    spelled = job.file == "rfc3339.ndjson"
    columns = ["id STRING", "key STRING", f"`at` {'TIMESTAMP_LTZ(3)' if spelled else 'BIGINT'}", f"`value` {measure}"]
    columns += ["op STRING"] if job.corrected else []
    columns += ["t AS `at`" if spelled else "t AS TO_TIMESTAMP_LTZ(`at`, 3)"]
    columns += ["WATERMARK FOR t AS t - INTERVAL '5' SECOND"] if mode == "streaming" else []
    form = "'csv'" if job.file.endswith(".csv") else "'json', 'json.timestamp-format.standard' = 'ISO-8601'"
    events = SURVIVORS if job.corrected else "SELECT * FROM source"
    if spelled and mode == "batch":
        events = f"SELECT key, {EPOCH_MS} AS `at`, `value` FROM source"
    queries = {"tumbling": TUMBLING, "sliding": SLIDING, "session": SESSION if mode == "streaming" else BATCH_SESSION}
    return f"""{mode};
        CREATE TABLE source ({", ".join(columns)})
            WITH ('connector' = 'filesystem', 'path' = '{source}', 'format' = {form});
        CREATE TABLE sink (
            key STRING, s TIMESTAMP(3), e TIMESTAMP(3), n BIGINT, total {measure}, low {measure}, high {measure})
            WITH ('connector' = 'filesystem', 'path' = '{sink}', 'format' = 'csv',
            'csv.disable-quote-character' = 'true', 'csv.write-bigdecimal-in-scientific-notation' = 'false');
        CREATE VIEW events AS {events};
        INSERT INTO sink {queries[job.window]}"""


def deal(source: Path, folder: Path, mib: int | None = None) -> None:
    """Flink reads a local file on one thread, and takes a CSV header for a record. Both files keep the order."""
    folder.mkdir()
    with source.open("rb") as lines, (folder / "a").open("wb") as a, (folder / "b").open("wb") as b:
        if source.suffix == ".csv":
            lines.readline()
        blocks = iter(lambda: lines.read(1 << 20) + lines.readline(), b"")
        for block, file in zip(islice(blocks, mib), cycle([a, b])):
            file.write(block)


def execute(scripts: list[str], scratch: Path) -> list[float]:
    java = ["java", *JVM, f"-Djava.io.tmpdir={scratch}", "-cp", f"{LIB}/*"]
    command = [*java, str(Path(__file__).with_name("FlinkJobs.java")), *map("=".join, OPTIONS.items())]
    ran = subprocess.run(command, input="\0".join(scripts), stdout=subprocess.PIPE, text=True, check=True)
    return [int(milliseconds) / 1000 for milliseconds in ran.stdout.split()]


def gather(folder: Path, output: Path) -> None:
    """Flink writes a file per task, and no header."""
    output.write_bytes(b"".join([b"key,s,e,n,total,low,high\n", *map(Path.read_bytes, folder.glob("part-*"))]))


def run(job: Job, source: Path, output: Path) -> float:
    with tempfile.TemporaryDirectory(dir=output.parent) as name:
        scratch = Path(name).resolve()
        deal(source, scratch / "head", WARM_UP_MIB)
        deal(source, scratch / "all")
        warm_ups = [script(job, mode, scratch / "head", scratch / f"warm-{mode}") for mode in modes(job)]
        scripts = [script(job, mode, scratch / "all", scratch / mode) for mode in modes(job)]
        times = dict(zip(modes(job), execute(warm_ups + scripts, scratch)[len(warm_ups) :], strict=True))
        print("  Flink:", ", ".join(f"{mode} {seconds:.2f} s" for mode, seconds in times.items()), file=sys.stderr)
        best = min(times, key=times.__getitem__)
        gather(scratch / best, output)
    return times[best]


def prepare(job: Job, source: Path, output: Path) -> Callable[[], float]:
    if source.suffix == ".parquet":
        raise Unsupported("its Parquet format needs jars that it does not ship with")
    return lambda: run(job, source, output)
