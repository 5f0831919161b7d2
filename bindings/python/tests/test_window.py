import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import retide

CASES = Path(__file__).parents[3] / "crates/cli/tests/cases/window.ndjson"
NOON = datetime(2026, 3, 4, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
CLICKS = [
    {"id": "a", "user": "ana", "ts": NOON, "cents": 10, "op": "put"},
    {"id": "b", "user": "ana", "ts": NOON + 20 * MINUTE, "cents": 20, "op": "put"},
    {"id": "c", "user": "ana", "ts": NOON + 40 * MINUTE, "cents": None, "op": "put"},
    {"id": "b", "user": None, "ts": None, "cents": None, "op": "delete"},
]


def rows(data, **options):
    return retide.window(data, **options).to_arrow().to_pylist()


def in_duckdb(records):
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.register("clicks", pa.Table.from_pylist(records))
    return db.sql("FROM clicks")


def as_categories(records):
    return pl.DataFrame(records).with_columns(pl.col("user", "op").cast(pl.Categorical))


def as_ndjson(records):
    return "".join(json.dumps(record, default=str) + "\n" for record in records).encode()


@pytest.mark.parametrize(
    "make", [list, iter, as_ndjson, pa.Table.from_pylist, pl.DataFrame, as_categories, pd.DataFrame, in_duckdb]
)
def test_a_retraction_splits_a_session_in_any_kind_of_data(make):
    assert rows(make(CLICKS), time="ts", key="user", id="id", op="op", session="30m", agg=["count", "sum:cents"]) == [
        {"user": "ana", "start": NOON, "end": NOON + 30 * MINUTE, "count": 1, "sum_cents": 10},
        {"user": "ana", "start": NOON + 40 * MINUTE, "end": NOON + 70 * MINUTE, "count": 1, "sum_cents": None},
    ]


def test_the_result_is_read_by_each_library_any_number_of_times():
    result = retide.window([{"t": 1}, {"t": 30}], time="t", session=10)
    assert (len(result), result.columns) == (2, ["start", "end", "count"])
    assert pl.DataFrame(result)["end"].to_list() == result.to_polars()["end"].to_list() == [11, 40]
    assert result.to_pandas()["start"].tolist() == [1, 30]
    assert duckdb.sql("SELECT sum(count) FROM result").fetchall() == [(2,)]
    assert retide.window(result, time="start", tumbling=100).summary.applied == 2
    assert retide.window([], time="t", session=10).to_polars().shape == (0, 3)


@pytest.mark.filterwarnings("ignore::retide.RetideWarning")
@pytest.mark.parametrize(
    "case", [json.loads(line) for line in CASES.read_text().splitlines()], ids=lambda case: case["name"]
)
def test_the_command_is_included_and_its_flags_are_the_keywords(case, tmp_path):
    (path := tmp_path / "input").write_text(case["input"])
    command = [sys.executable, "-m", "retide", "window", str(path), *case["args"]]
    assert subprocess.run([*command, "-o", tmp_path / "rows.parquet"], capture_output=True).returncode == case["exit"]
    options = {}
    for word in case["args"]:
        if word.startswith("--"):
            options[name := word[2:].replace("-", "_")] = True
        else:
            options[name] = word
    if case["exit"] == 2:
        with pytest.raises(retide.Error):
            retide.window(path, **options)
    else:
        result = retide.window(path, **options)
        assert result.to_polars().equals(pl.read_parquet(tmp_path / "rows.parquet"))
        assert bool(result.rejects) == bool(case["exit"])


def test_results_have_the_types_of_their_columns():
    frame = pa.table(
        {
            "shop": pa.array([7, 7, None], pa.int16()),
            "day": [date(2026, 1, 1)] * 3,
            "ts": [datetime(2026, 1, 1, 9)] * 3,
            "units": [1, 2, 5],
            "weight": [0.1, 0.2, 0.5],
            "price": [Decimal("0.10"), Decimal("0.25"), None],
            "name": ["x", "y", "z"],
        }
    )
    agg = "sum:units,avg:units,sum:weight,sum:price,last:units,last:name"
    table = retide.window(frame, time="ts", key=["shop", "day"], tumbling="1d", agg=agg).to_arrow()
    assert table.schema.types == [
        *(pa.int16(), pa.date32(), pa.timestamp("us"), pa.timestamp("us")),
        *(pa.int64(), pa.float64(), pa.float64(), pa.decimal128(38, 18), pa.int64(), pa.string()),
    ]
    assert table["shop"].to_pylist() == [None, 7]
    assert list(table.to_pylist()[1].values())[4:] == [3, 1.5, 0.3, Decimal("0.35"), 2, "y"]
    with pytest.raises(retide.Error, match="cast its column") as raised:
        retide.window(pa.table({"t": [0, 0], "v": [2**62, 2**62]}), time="t", tumbling=1, agg="sum:v")
    assert raised.value.code == "overflow"


@pytest.mark.parametrize(
    "column",
    [
        pa.array([True, False]),
        pa.array([2**64 - 1, 0], pa.uint64()),
        pa.array([0.1, 1e300]),
        pa.array([Decimal("1.50"), Decimal("-2.00")], pa.decimal64(9, 2)),
        pa.array([NOON, NOON + timedelta(microseconds=1)], pa.timestamp("ns", "Asia/Kolkata")),
        pa.array([datetime(2026, 1, 1), datetime(2026, 1, 1, 1)], pa.timestamp("s")),
        pa.array(["a much longer text than a view holds", "é"], pa.string_view()),
        pa.array([5, 6]).dictionary_encode(),
    ],
    ids=lambda column: str(column.type),
)
def test_a_key_comes_back_as_it_was(column):
    found = [row["k"] for row in rows(pa.table({"k": column, "t": [0, 10]}), time="t", key="k", tumbling=5)]
    assert found == column.to_pylist()


def test_structs_slices_and_uuids():
    inner = pa.StructArray.from_arrays([pa.array([1, 2, 4, 8])], ["v"], mask=pa.array([False, True, False, False]))
    ids = pa.array([uuid.UUID(int=n).bytes for n in range(4)], pa.uuid())
    frame = pa.table({"t": [0] * 4, "s": inner, "id": ids}).slice(1, 2)
    [row] = rows(frame, time="t", id="id", tumbling=1, agg="sum:s.v", members=True)
    assert (row["sum_s.v"], row["members"]) == (4, [str(uuid.UUID(int=n)) for n in (1, 2)])


def test_options_take_python_values():
    paris = ZoneInfo("Europe/Paris")
    [row] = rows([{"t": NOON}], time="t", tumbling=timedelta(days=7), timezone=paris, anchor=date(2026, 3, 3))
    assert (row["start"], row["end"]) == (datetime(2026, 3, 3, tzinfo=paris), datetime(2026, 3, 10, tzinfo=paris))


def test_refusals_are_carried_and_warned_of():
    frame = pl.DataFrame({"t": [1, 25, 2, None]})
    with pytest.warns(retide.RetideWarning, match="2 of 4 records were refused.*data:3.*raise max_delay") as caught:
        result = retide.window(frame, time="t", tumbling=10, max_delay=5)
    assert caught[0].filename == __file__
    assert [(each.line, each.reason, each.record) for each in result.rejects] == [
        (3, "final", '{"t":"2"}'),
        (4, "bad-time", '{"t":null}'),
    ]
    assert result.summary == retide.Summary(applied=2, unchanged=0, stale=0, filtered=0, late=1, future=0, invalid=1)


def test_a_changelog_has_a_row_for_each_delta():
    def row(end, count, phase):
        return {"start": 0, "end": end, "count": count, "phase": phase}

    assert [
        list(delta.values()) for delta in rows([{"t": 0}, {"t": 4}], time="t", session=10, emit="changes", max_delay=1)
    ] == [
        [1, -1, "upsert", None, row(10, 1, "open")],
        [2, 3, "delete", row(10, 1, "open"), None],
        [2, 3, "upsert", None, row(14, 2, "open")],
        [3, None, "upsert", row(14, 2, "open"), row(14, 2, "final")],
    ]


@pytest.mark.parametrize(
    "data, options, code, words",
    [
        ([{"t": 1}], {"sesion": 5}, "usage", "did you mean session"),
        ([{"t": 1}], {"session": 1.5}, "usage", "session is 1.5"),
        ([{"t": 1}], {"session": 5, "op": "op"}, "usage", "op needs id"),
        ([{"t": 1}], {"session": 5, "emit": "all"}, "usage", "changes"),
        ([{"t": 1}], {"session": 5, "agg": ["mean:t"]}, "config", "avg"),
        ([{"t": {1}}], {"session": 5}, "usage", "record 1"),
        ({"t": [1]}, {"session": 5}, "usage", "the data is a dict"),
        (io.StringIO("t\n1\n"), {"session": 5}, "usage", "the data is a StringIO"),
        (pa.table({"t": [1]}), {"session": 5, "key": "--k"}, "missing-field", '"--k"'),
        (pa.chunked_array([[1]]), {"session": 5}, "read", "the data"),
        ("absent.csv", {"session": 5}, "read", "absent.csv"),
    ],
)
def test_errors_have_codes_and_survive_pickling(data, options, code, words):
    with pytest.raises(retide.Error, match=words) as raised:
        retide.window(data, time="t", **options)
    assert pickle.loads(pickle.dumps(raised.value)).code == code


def test_a_stream_that_fails_is_an_error():
    def batches():
        yield pa.record_batch({"t": [1]})
        raise OSError("the disk is gone")

    with pytest.raises(retide.Error, match="the disk is gone"):
        retide.window(pa.RecordBatchReader.from_batches(pa.schema({"t": pa.int64()}), batches()), time="t", session=5)


def test_ctrl_c_stops_a_job_while_other_threads_run():
    batch, started = pa.record_batch({"t": range(10_000)}), threading.Event()

    def endless():
        while True:
            started.set()
            yield batch

    threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        retide.window(pa.RecordBatchReader.from_batches(batch.schema, endless()), time="t", tumbling=100)


def test_ctrl_c_stops_the_command():
    command = [sys.executable, "-m", "retide", *["window", "--time", "t", "--tumbling", "5", "--max-delay", "0"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"t\n1\n9\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["end"] == 5
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        assert b"Traceback" not in process.stderr.read()


def test_mappings_hold_what_pandas_and_decimal_give():
    records = [
        {"t": 0, "k": np.True_, "v": Decimal("1.500"), "unused": float("nan")},
        {"t": np.int64(1), "k": True, "v": pd.NA, "unused": [pd.NaT, float("inf")]},
        {"t": 2, "k": True, "v": float("inf")},
    ]
    with pytest.warns(retide.RetideWarning):
        result = retide.window(records, time="t", key="k", tumbling=np.int64(10), agg="count,sum:v")
    assert result.to_polars().select("k", "count", "sum_v").rows() == [("true", 2, Decimal("1.5"))]
    assert [(reject.input, reject.line, reject.reason) for reject in result.rejects] == [("data", 3, "bad-number")]


def test_a_polars_column_may_be_all_null():
    frame = pl.DataFrame({"t": [0, 1], "note": [None, None], "tags": [[], []], "more": [{"a": None}] * 2})
    assert retide.window(frame, time="t", tumbling=10).to_polars()["count"].to_list() == [2]


def test_binary_keys_that_differ_stay_apart():
    keys = [b"ff", b"\xff", b"\\xff", b"\0"]
    assert len(retide.window(pa.table({"t": [0] * 4, "k": keys}), time="t", key="k", tumbling=10)) == 4


def test_the_records_of_a_pandas_frame_give_what_the_frame_gives():
    frame = pd.DataFrame({"t": [0, 1, 2, 3], "id": [1, 2, None, None], "k": [7, None, 7, 7], "v": [1, None, 4, 8]})
    for data in [frame, frame.to_dict("records")]:
        with pytest.warns(retide.RetideWarning, match="missing-id"):
            rows = retide.window(data, time="t", id="id", key="k", tumbling=10, agg="sum:v").to_polars()
        assert [(key and int(key) or None, total) for key, total in rows["k", "sum_v"].rows()] == [(None, None), (7, 1)]


def test_a_fixed_zone_is_its_offset_whatever_its_label():
    result = retide.window(
        [{"t": "2026-03-04T23:00Z"}], time="t", tumbling="1d", timezone=timezone(timedelta(hours=2), "CET")
    )
    assert result.to_polars()["start"].item() == datetime(2026, 3, 4, 22, tzinfo=UTC)


def test_a_filter_that_nothing_passes_is_warned_of():
    with pytest.warns(retide.RetideWarning, match="no record passed"):
        retide.window([{"t": 0, "paid": True}], time="t", tumbling=10, where="paid=yes")


def test_a_pandas_frame_from_before_the_arrow_stream_is_read(monkeypatch):
    monkeypatch.delattr(pd.DataFrame, "__arrow_c_stream__")
    [row] = rows(pd.DataFrame({"t": [0, 1], "v": [1, 2]}), time="t", tumbling=10, agg="sum:v")
    assert row["sum_v"] == 3

    class OtherFrame(list):
        columns = dtypes = ()

    with pytest.raises(retide.Error, match="the data is a OtherFrame"):
        retide.window(OtherFrame(["t", "v"]), time="t", tumbling=10)


def test_the_input_flags_are_keywords():
    data = '{"d": [{"t": "2026-03-04 23:00", "k": "Омск", "v": "off"}]}'.encode("cp1251")
    flags = {"records": "d", "encoding": "cp1251", "missing": "off,on", "input_timezone": ZoneInfo("America/Lima")}
    [row] = rows(data, time="t", key="k", tumbling="1d", agg="sum:v", **flags)
    assert (row["k"], row["start"], row["sum_v"]) == ("Омск", datetime(2026, 3, 5, tzinfo=UTC), None)
    [row] = rows(pa.table({"t": [NOON.replace(tzinfo=None)]}), time="t", tumbling="1h", input_timezone="+02:00")
    assert row["start"] == NOON - 120 * MINUTE


def test_durations_and_arithmetic_are_warned_of():
    frame = pa.table({"t": [0, 1, 2], "v": pa.array([7, 1000, 500], pa.duration("ms"))}).slice(1)
    with pytest.warns(retide.RetideWarning, match="duration in milliseconds"):
        assert rows(frame, time="t", tumbling=10, agg="sum:v")[0]["sum_v"] == 1500
    with pytest.warns(retide.RetideWarning, match="not as arithmetic"):
        table = retide.Table.create("t", store="memory:", time="t", tumbling=10, agg="sum:v,sum:t+v")
    with pytest.warns(retide.RetideWarning, match="duration in milliseconds"):
        table.post(frame.append_column("t+v", pa.array([1, 1])))


def test_parquet_with_long_text_is_read_whole_or_refused_by_name(tmp_path):
    def counts(keys):
        pq.write_table(pa.table({"t": [0] * len(keys), "k": keys}), tmp_path / "in.parquet", write_statistics=False)
        return retide.window(tmp_path / "in.parquet", time="t", key="k", tumbling=1).to_polars()["count"].to_list()

    assert counts(["a" * 2**20, "b"] * 11) == [11, 11]
    with pytest.raises(retide.Error, match='"k" are longer than 16 MiB'):
        counts(["a" * 17 * 2**20])
