import io
import json
import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import retide
from retide import Table
from retide.store import Store

JOB = {"time": "ts", "key": "customer", "id": "id", "tumbling": "1mo", "agg": "sum:amount"}


def usage(id, day, amount):
    return {"id": id, "customer": "acme", "ts": datetime(2026, 1, day, tzinfo=UTC), "amount": amount}


def totals(frame):
    return frame.to_polars().select("sum_amount", "phase").rows()


def test_a_month_is_corrected_closed_and_read_as_it_was(url):
    store = Store(url)
    table = Table.create("usage", store=store, **JOB)
    first = table.post([usage("u1", 15, 100), usage("u2", 20, 50)], idempotency_key="k")
    assert table.post([usage("u1", 15, 100), usage("u2", 20, 50)], idempotency_key="k").duplicate
    table.post(pl.DataFrame([usage("u2", 20, Decimal("20.5"))]))
    assert table.advance("2026-02-01") == table.version
    with pytest.warns(retide.RetideWarning, match="1 of 1 records were refused"):
        late = table.post([usage("u1", 15, 0)])
    assert (late.summary.late, [reject.reason for reject in late.rejects]) == (1, ["sealed"])

    again, view = Table.open("usage", store=store), retide.View()
    assert totals(again.rows(key="acme", from_="2026-01-31")) == [(Decimal("120.5"), "final")]
    assert totals(again.rows(as_of=first.version)) == [(150, "open")]
    assert totals(again.rows(to="2026-01-01")) == []
    for outcome in again.changes():
        view.apply(outcome)
    assert [(row.key, row.values) for row in view.rows()] == [("acme", {"sum_amount": Decimal("120.5")})]
    assert [reject.version for reject in again.rejects()] == [late.version] == [again.status()["version"]]
    assert (Table.list(store=store), Table.drop("usage", store=store)) == (["usage"], True)
    with pytest.raises(retide.Error, match="not-found"):
        Table.open("usage", store=store)


def test_a_file_counts_once_and_the_command_sees_the_table(tmp_path):
    (path := tmp_path / "usage.csv").write_text("ts,amount\n2026-01-15,1\n")
    with Table.create("usage", store=tmp_path / "s.db", time="ts", tumbling="1d", agg="sum:amount") as table:
        assert [table.ingest(path).applied, table.ingest(path).applied] == [1, 0]
        seconds = pa.array([datetime(2026, 1, 15, 5)], pa.timestamp("s"))
        assert table.ingest(pa.table({"ts": seconds, "amount": [2]})).applied == 1
    command = [sys.executable, "-m", "retide", "table", "rows", "usage", "--store", tmp_path / "s.db"]
    assert json.loads(subprocess.check_output(command))["sum_amount"] == 3


def test_ctrl_c_stops_a_wait_for_changes():
    changes = Table.create("usage", store="memory:", **JOB).changes(follow=True)
    assert next(changes).version == 1
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        next(changes)


def test_a_forked_child_must_open_its_own_store():
    script = """
import os, retide
table = retide.Table.create("t", store="memory:", time="t", tumbling=5)
if os.fork() == 0:
    try:
        table.version
    except retide.Error as error:
        print(error.code, retide.Table.create("t", store="memory:", time="t", tumbling=5).post([{"t": 1}]).version)
else:
    os.wait()
"""
    assert subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], text=True) == "usage 2\n"


def test_an_atomic_post_raises_its_cause():
    table = Table.create("usage", store="memory:", **JOB)
    with pytest.raises(retide.Refusal, match="record 2") as raised:
        table.post([usage("u1", 15, 1), usage("u2", 15, "many")], atomic=True)
    assert (raised.value.code, totals(table.rows())) == ("bad-number", [])
    table.post([usage("u1", 15, 1)])
    table.advance("2026-02-01")
    with pytest.raises(retide.Refusal) as raised:
        table.post([usage("u3", 15, 1)], atomic=True)
    assert (raised.value.reason, raised.value.row.key, raised.value.row.end.month) == ("final", "acme", 2)


def test_digits_are_a_version_and_never_a_time_in_1970():
    table = Table.create("usage", store="memory:", **JOB)
    table.post([usage("u1", 15, 1)])
    assert [len(table.rows(as_of=as_of)) for as_of in ("1", "2")] == [0, 1]
    with pytest.raises(retide.Error, match="write it as in"):
        table.advance("2027")


def test_closing_ends_a_wait_for_changes():
    table = Table.create("usage", store="memory:", **JOB)
    changes = table.changes(after=1, follow=True)
    table.erase("acme", dry_run=True)
    threading.Timer(0.05, table.close).start()
    with pytest.raises(retide.Error) as raised:
        next(changes)
    assert raised.value.code == "closed"


def test_looking_for_a_table_creates_no_store(tmp_path):
    with pytest.raises(retide.Error, match="not-found"):
        Table.open("usage", store=tmp_path / "typo.db")
    assert Table.list(store=tmp_path / "typo.db") == [] == list(tmp_path.iterdir())


def test_a_frame_needs_no_temporary_file(tmp_path, monkeypatch):
    table = Table.create("usage", store="memory:", **JOB)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    frame = pl.DataFrame([usage("u1", 15, 100)])
    assert table.post(frame, idempotency_key="k").summary.applied == 1
    assert table.ingest(pl.DataFrame([usage("u2", 16, 5)])).applied == 1
    assert totals(table.rows()) == [(105, "open")]
    # Parquet bytes do go through a temporary file, which shows that one could not have been made.
    with pytest.raises(retide.Error, match="No such file"):
        table.post(parquet_bytes(frame.to_arrow()))


def parquet_bytes(frame):
    file = io.BytesIO()
    pq.write_table(frame, file)
    return file.getvalue()


COLUMNS = {
    "duration": pa.array([5, None, 5], pa.duration("ms")),
    "seconds": pa.array([5, None, 86400], pa.timestamp("s", "UTC")),
    "date64": pa.array([0, None, 86400000], pa.date64()),
    "dictionary": pa.array(["a", None, "b"]).dictionary_encode(),
    "decimal": pa.array([Decimal("1.50"), None, Decimal("2")]),
    "unsigned": pa.array([2**63, None, 1], pa.uint64()),
    "list": pa.array([[1], None, []]),
}


@pytest.mark.filterwarnings("ignore::retide.RetideWarning")
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_frame_counts_as_its_parquet_file_does(kind):
    # Within a struct, pyarrow and retide write these two to Parquet differently.
    inner = COLUMNS["duration" if kind in ("seconds", "date64") else kind]
    frame = pa.table({"t": [1, 2, 3], "k": COLUMNS[kind], "s": pa.StructArray.from_arrays([inner], ["k"])})

    def result(data):
        table = Table.create("t", store="memory:", time="t", key=["k", "s.k"], tumbling=10)
        return table.post(data).summary, table.rows().to_polars().rows(), table.rejects()

    assert result(frame) == result(parquet_bytes(frame))


def test_run_end_encoded_columns_are_read():
    keys = pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"])
    table = Table.create("t", store="memory:", time="t", key="k", tumbling=10)
    table.ingest(pa.table({"t": [1, 2, 3], "k": keys}))
    assert table.rows().to_polars().select("k", "count").rows() == [("a", 2), ("b", 1)]


def test_a_retried_frame_is_a_duplicate_however_it_is_cut_into_batches():
    table = Table.create("usage", store="memory:", **JOB)
    frame = pa.Table.from_pylist([usage("u1", 15, 100), usage("u2", 16, 5)])
    table.post(frame, idempotency_key="k")
    assert table.post(pa.Table.from_batches(frame.to_batches(max_chunksize=1)), idempotency_key="k").duplicate
    with pytest.raises(retide.Error, match="other content"):
        table.post(frame.slice(1), idempotency_key="k")


def test_a_uuid_column_keeps_the_text_that_tables_hold():
    table = Table.create("t", store="memory:", time="t", key="k", tumbling=10)
    table.post(pa.table({"t": [1], "k": pa.array([bytes(range(16))], pa.uuid())}))
    assert table.rows().to_polars()["k"].to_list() == ["\\x000102030405060708090a0b0c0d0e0f"]


def test_an_unfit_frame_is_refused_with_its_place():
    table = Table.create("t", store="memory:", time="t", key="k", tumbling=10)
    with pytest.raises(retide.Error, match=r'^post: no record has a field "k"'):
        table.post(pa.table({"t": [1]}))
    with pytest.raises(retide.Error, match='cannot read data: the values of "k" are longer than 16 MiB'):
        table.ingest(pa.table({"t": [1], "k": ["x" * (17 << 20)]}))


def test_a_child_is_backfilled_and_reads_later_posts(url: str) -> None:
    store = Store(url)
    parent = Table.create("usage", store=store, **JOB)
    parent.post(pl.DataFrame([usage("u1", 15, 100)]))
    child = Table.create("peaks", store=store, from_table="usage", **(JOB | {"agg": "max:amount"}))
    parent.post([usage("u2", 20, 150)])
    child.catch_up()
    assert (child.rows().to_polars()["max_amount"].to_list(), child.status()["lag"]) == ([150], 0)
    with pytest.warns(retide.RetideWarning, match="amonut"):
        json_only = Table.create("json", store=store, **JOB)
        json_only.post([usage("u1", 15, 100)])
        Table.create("typo", store=store, from_table="json", **(JOB | {"agg": "max:amonut"}))


def test_a_rebuild_undoes_a_close_and_changes_options(url: str) -> None:
    store = Store(url)
    table = Table.create("usage", store=store, where="amount!=50", members=True, **JOB)
    table.post([usage("u1", 15, 100), usage("u2", 20, 50)])
    close = table.advance("2062-01-01", force=True)
    other = Table.open("usage", store=store)
    [difference] = table.preview_rebuild(skip_advance=close, where=None)
    assert (difference["before"]["sum_amount"], difference["after"]["sum_amount"]) == (100, 150)
    table.rebuild(keep_as="old", skip_advance=close, where=None, members=False)
    assert totals(table.rows()) == [(150, "open")]
    assert "members" not in table.status()["job"]
    assert totals(Table.open("old", store=store).rows()) == [(100, "final")]
    assert other.post([usage("u3", 21, 1)]).summary.applied == 1
    with pytest.raises(retide.Error, match="was rebuilt"):
        other.rows()
