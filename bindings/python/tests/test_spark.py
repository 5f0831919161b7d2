import json
import os
import random
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from pyspark.sql import SparkSession

import retide
import retide.spark
from retide.spark._bucket import Bucket

# The hour at which the session's zone repeats itself.
START = datetime(2025, 11, 2, 5, 30, 0, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "user.id": pa.int64(),
        "ts": pa.timestamp("us", "UTC"),
        "amount": pa.decimal128(12, 2),
        "units": pa.int64(),
        "op": pa.string(),
        "rev": pa.int64(),
    }
)
JOB = {"time": "ts", "key": "user.id", "id": "id", "op": "op", "revision": "rev", "session": "30m", "members": True}
JOB["agg"] = ["count", "sum:amount", "max:units", "last:units", "avg:units"]
ANA = 2**60 + 1
# Several users share a key, which hides the column of its name.
COMPUTED = JOB | {
    "field": {
        "user.id": "'g' || \"user.id\" % 7",
        "cost": "amount * units",
        "at": "coalesce(ts, ts)",
        "n": "lower(id)",
    },
    "filter": "units is null or units % 5 <> 0",
    "time": "at",
    "time_unit": "us",
    "agg": ["count", "sum:cost"],
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ.update(SPARK_HOME=pyspark.__path__[0], SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_WORKER_DIR=str(tmp_path_factory.mktemp("work")))
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "500",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        "spark.task.maxFailures": "1",
    }
    with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate() as session:
        yield session


def change(id, user, minute, rev, op="put", units=None):
    ts = None if minute is None else START + minute * MINUTE
    return dict(zip(SCHEMA.names, [id, user, ts, Decimal("0.10"), units, op, rev], strict=True))


def table(changes):
    return pa.Table.from_pylist(changes, SCHEMA)


def ordered(rows):
    return sorted(rows, key=lambda row: (str(row["user.id"]), row["start"]))


def random_changes(count):
    """Half of the puts to a known id move it to another key."""
    dice = random.Random(3)
    return [
        change(
            f"e{dice.randrange(count // 2)}",
            dice.choice([None, *range(ANA, ANA + 40)]),
            dice.randrange(900),
            rev,
            dice.choice(["put"] * 5 + ["delete"]),
            dice.choice([None, dice.randrange(2**55)]),
        )
        for rev in dice.sample(range(count), count)
    ]


def test_batch_rows_equal_those_of_one_process(spark):
    changes = table(random_changes(4000))
    df = spark.createDataFrame(changes).repartition(3)
    plain = {
        "time": "ts",
        "key": "user.id",
        "sliding": "1d",
        "slide": "6h",
        "timezone": "Europe/Paris",
        "agg": "p90:amount",
    }
    meters = {role: JOB[role] for role in ("time", "key", "id", "op", "revision")}
    meters |= {"tumbling": "1h", "per": "1h", "hold": "20m", "agg": ["integral:amount", "increase:units"]}
    computed = COMPUTED | {"id": ["n", "id"], "session": "1m"}
    for job in (JOB, JOB | {"where": f"user.id!={ANA}"}, plain, computed, meters):
        expected = retide.window(changes, **job).to_arrow().to_pylist()
        assert len(expected) > 100
        assert ordered(retide.spark.window(df, **job).toArrow().to_pylist()) == ordered(expected)
    assert spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() == 3, "a driver and two executors"


def test_batch_refusals_fail_the_job_or_are_listed(spark):
    df = spark.createDataFrame(table([change("a", 1, 0, 1), change("a", 1, None, 2), change("b", 1, 5, 1)]))
    with pytest.raises(pyspark.errors.PythonException, match="bad-time"):
        retide.spark.window(df, **JOB).collect()
    assert [row["members"] for row in retide.spark.window(df, on_reject="skip", **JOB).collect()] == [["a", "b"]]
    assert [row.reason for row in retide.spark.rejects(df, **JOB).collect()] == ["bad-time"]
    tied = spark.createDataFrame(table([change("a", 1, 0, 1), change("a", 2, 0, 1)]))
    with pytest.raises(pyspark.errors.PythonException, match="two different puts at revision 1"):
        retide.spark.window(tied, **JOB).collect()


@pytest.mark.parametrize(
    "options, words",
    [
        ({"max_delay": "5s"}, "max_delay cannot be used"),
        ({"id": "id"}, "id needs revision"),
        ({"id": "id", "revision": "op"}, "numbers or times"),
        ({"id": "id", "revision": "rev", "field": "rev=-rev"}, "numbers or times"),
        ({"filter": "unit > 0"}, "no column 'unit'"),
        ({"agg": "first:units"}, "first and last need id"),
        ({"time": "units"}, "pass time_unit"),
        ({"key": "usr"}, "no column 'usr'"),
        ({"tumbling": "1h"}, "choose one window"),
    ],
)
def test_what_cannot_be_exact_is_refused_on_the_driver(spark, options, words):
    with pytest.raises(retide.Error, match=words):
        retide.spark.window(spark.createDataFrame(table([])), **{"time": "ts", "session": "5m"} | options)


def test_a_stream_is_restarted_from_its_checkpoint_and_splits_a_session(spark, tmp_path):
    source, sink = tmp_path / "source", str(tmp_path / "sink")
    source.mkdir()
    taken = []

    def run(changes, **options):
        """Starts the query, lets it take one more file, stops it, and folds the whole changelog."""
        pq.write_table(table(changes), source / f"{len(taken)}.parquet")
        taken.extend(changes)
        stream = spark.readStream.schema(spark.createDataFrame(table([])).schema).parquet(str(source))
        writer = retide.spark.changes(stream, **{"buckets": 4, "max_delay": "10h"} | JOB | options).writeStream
        writer.option("checkpointLocation", str(tmp_path / "checkpoint")).trigger(availableNow=True).start(
            sink
        ).awaitTermination()
        output, rows, versions = spark.read.parquet(sink).toArrow().to_pylist(), {}, {}
        for delta in sorted((each for each in output if each["kind"] != "reject"), key=lambda each: each["version"]):
            assert delta["version"] - versions.get(delta["bucket"], 0) in (0, 1)
            versions[delta["bucket"]], row = delta["version"], delta["before"] or delta["after"]
            identity = row["user.id"], row["start"], row["end"]
            assert rows.pop(identity, None) == delta["before"]
            rows |= {identity: delta["after"]} if delta["after"] else {}
        return ordered(rows.values()), output

    others = [change(f"o{n}", n % 9, n, 1, units=n) for n in range(60)]
    rows, output = run([*(change(id, ANA, 20 * n, 1, units=2**55 + n) for n, id in enumerate("abc")), *others])
    assert [row["members"] for row in rows if row["user.id"] == ANA] == [["a", "b", "c"]]
    # A checkpoint is of no use if a later release sends a key elsewhere.
    assert {each["after"]["user.id"]: each["bucket"] for each in output} == json.loads(
        GOLDEN.read_text(), object_hook=with_integer_keys
    )["buckets"]

    # There are more keys than buckets, so some of these moves stay within one.
    moves = [change(f"o{n}", user, n, 2, op) for n in range(1, 9) for user, op in [(n, "delete"), (0, "put")]]
    rows, _ = run(
        [change("b", ANA, None, 2, "delete"), *moves, change("late", 0, 3, 5, "delete"), change("late", 0, 3, 4)]
    )
    assert [row["members"] for row in rows if row["user.id"] == ANA] == [["a"], ["c"]]
    one_process = table([each for each in taken if not (each["op"] == "delete" and each["id"].startswith("o"))])
    assert [{**row, "phase": None} for row in rows] == [
        {**row, "phase": None} for row in ordered(retide.window(one_process, **JOB).to_arrow().to_pylist())
    ]

    rows, output = run(
        [change("far", ANA, 2000, 1), change("old", ANA, -5000, 1), change("a", None, None, 9, "delete")]
    )
    assert [row["phase"] for row in rows if row["user.id"] == ANA] == ["final", "final", "open"]
    assert sorted(each["reject"]["reason"] for each in output if each["kind"] == "reject") == ["bad-key", "final"]

    with pytest.raises(pyspark.errors.StreamingQueryException, match="keep its options and buckets"):
        run(others, buckets=3)


def test_a_stream_is_shuffled_by_computed_keys_and_ids(spark, tmp_path):
    changes = [change(f"e{n}", n % 20, n, 1, units=n) for n in range(60)] + [change("E1", 8, None, 2, "delete")]
    pq.write_table(table(changes), tmp_path / "0.parquet")
    job = COMPUTED | {"id": "n"}
    stream = spark.readStream.schema(spark.createDataFrame(table([])).schema).parquet(str(tmp_path))
    writer = retide.spark.changes(stream, buckets=4, **job).writeStream.format("memory").queryName("computed")
    writer.trigger(availableNow=True).start().awaitTermination()
    rows = [each["after"] | {"phase": None} for each in spark.table("computed").toArrow().to_pylist()]
    expected = [row | {"phase": None} for row in retide.window(table(changes), **job).to_arrow().to_pylist()]
    assert sum(row["count"] for row in rows) == 47
    assert ordered(rows) == ordered(expected)


GOLDEN = Path(__file__).parent / "golden/spark-v1.json"


def with_integer_keys(fields):
    return {int(name) if name.isdigit() else name: value for name, value in fields.items()}


def test_a_bucket_of_format_1_goes_on():
    golden = json.loads(GOLDEN.read_text())
    *head, snapshot = golden["state"]
    retraction = pa.table({"k": ["ana"], "t": pa.nulls(1, pa.int64()), "id": ["b"], "op": ["delete"], "rev": [2]})
    _, output = Bucket(golden["job"], 4).step((*head, bytes.fromhex(snapshot)), retraction, 0)
    assert [
        (each["version"], each["kind"], (each["after"] or each["before"])["end"]) for each in output.to_pylist()
    ] == [
        (2, "delete", 70),
        (2, "upsert", 30),
        (2, "upsert", 70),
    ]


def test_a_late_chain_joins_its_session_whatever_its_revisions():
    job = {"time": "t", "key": ["k"], "id": "id", "revision": "rev", "session": "10", "max_delay": "0"}

    def puts(*changes):
        return pa.Table.from_pylist([{"k": "ana", "id": id, "t": time, "rev": rev} for id, time, rev in changes])

    state, _ = Bucket(job, 1).step(None, puts(("a", 100, 1)), 0)
    _, output = Bucket(job, 1).step(state, puts(("b", 84, 1), ("c", 92, 3), ("c", 0, 2)), 0)
    changed = [(each["kind"], (each["after"] or each["before"])["start"]) for each in output.to_pylist()]
    assert changed == [("delete", 100), ("upsert", 84)]
