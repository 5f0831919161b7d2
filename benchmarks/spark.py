#!/usr/bin/env python3
"""Times sessions on Spark, by retide and by `session_window`: spark.py FOLDER.

FOLDER comes from workload.py. There are two executors of one core each. Jobs read Parquet and write nothing.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import polars as pl
import pyspark
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import retide.spark

ROUNDS = 3
MICRO_BATCHES = 10
JOB: dict[str, Any] = {"key": "key", "time": "ts", "session": "30s", "agg": "count,sum:value,min:value,max:value"}


def start(scratch: str) -> SparkSession:
    os.environ.update(SPARK_HOME=pyspark.__path__[0], SPARK_LOCAL_IP="127.0.0.1", SPARK_WORKER_DIR=scratch)
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.master("local-cluster[2,1,2048]").config("spark.executor.memory", "2g")
    builder = builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
    return builder.config("spark.sql.shuffle.partitions", "4").config("spark.sql.warehouse.dir", scratch).getOrCreate()


def timed(events: DataFrame) -> DataFrame:
    return events.withColumns({"ts": F.timestamp_millis("at"), "rev": F.lit(1)})


def by_spark(events: DataFrame) -> DataFrame:
    """It joins events that are exactly one gap apart, so its gap is a microsecond less."""
    sessions = events.groupBy("key", F.session_window("ts", "29999999 microseconds").alias("w"))
    totals = sessions.agg(F.count("*").alias("n"), *(f("value").alias(f.__name__) for f in (F.sum, F.min, F.max)))
    return totals.select("key", "w.start", F.expr("w.end + INTERVAL 1 MICROSECOND"), "n", "sum", "min", "max")


def seconds(rows: DataFrame) -> float:
    began = time.perf_counter()
    rows.write.format("noop").mode("overwrite").save()
    return time.perf_counter() - began


def batch(spark: SparkSession, path: Path) -> None:
    events = timed(spark.read.parquet(str(path)))
    ours, theirs = retide.spark.window(events, **JOB), by_spark(events)
    print(f"{ours.exceptAll(theirs).count() + theirs.exceptAll(ours).count()} rows differ")
    corrected = retide.spark.window(events, id="id", revision="rev", **JOB)
    jobs = {"retide": ours, "session_window": theirs, "retide with id and revision": corrected}
    rounds = [[seconds(rows) for rows in jobs.values()] for _ in range(ROUNDS)]
    for name, times in zip(jobs, zip(*rounds, strict=True), strict=True):
        print(f"batch, {name}: {statistics.median(times):.1f} s", flush=True)


def stream(spark: SparkSession, path: Path, scratch: Path) -> None:
    """The first fifth of the events, with ids. The first micro-batch only warms up."""
    events, source = pl.read_parquet(path), scratch / "source"
    source.mkdir()
    size = len(events) // 5 // MICRO_BATCHES
    for nth in range(MICRO_BATCHES):
        events.slice(nth * size, size).write_parquet(source / f"{nth}.parquet")
        os.utime(source / f"{nth}.parquet", (time.time() - MICRO_BATCHES + nth,) * 2)
    reader = spark.readStream.schema(spark.read.parquet(str(path)).schema).option("maxFilesPerTrigger", 1)
    options: dict[str, Any] = JOB | {
        "id": "id",
        "revision": "rev",
        "max_delay": "5s",
        "lateness": "2m",
        "remember": "5m",
    }
    writer = retide.spark.changes(timed(reader.parquet(str(source))), buckets=8, **options).writeStream.format("noop")
    query = writer.option("checkpointLocation", str(scratch / "checkpoint")).trigger(availableNow=True).start()
    query.awaitTermination()
    median = statistics.median(step["durationMs"]["triggerExecution"] for step in query.recentProgress[1:]) / 1000
    print(f"stream, retide: {median:.1f} s for a micro-batch of {size}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, start(folder) as session:
        batch(session, Path(sys.argv[1]).resolve() / "events.parquet")
        stream(session, Path(sys.argv[1]).resolve() / "events.parquet", Path(folder))
