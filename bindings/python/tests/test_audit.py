from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

import retide
from retide import Table

JANUARY, FEBRUARY = datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 2, 1, tzinfo=UTC)


def filled(store="memory:"):
    table = Table.create("usage", store=store, time="ts", key="customer,model", id="id", tumbling="1mo", agg="sum:v")
    table.post(b"""{"id":"a","customer":"acme","model":"small","ts":"2020-01-05","v":0.1,"build":7}
        {"id":"b","customer":"acme","model":"large","ts":"2020-01-04","v":2,"build":8}
        {"id":"c","customer":"globex","model":"large","ts":"2020-01-06","v":3,"build":8}""")
    return table


def test_events_are_listed_and_retracted(url):
    table = filled(url)
    assert [event.id for event in table.events(key="acme")] == ["b", "a"]
    assert len(table.rows(key="acme")) == 2
    [event] = table.events(id="a")
    assert (event.key, event.start, event.end, event.version) == (("acme", "small"), JANUARY, FEBRUARY, 2)
    assert (event.record["v"], event.record["build"], event.partial) == (Decimal("0.1"), 7, False)

    preview = table.retract(filter="build = 8", from_="2020-01-05", dry_run=True)
    assert (preview.events, preview.deltas[0].before.key, table.version) == (1, ("globex", "large"), 2)
    assert table.retract(filter="build = 8") == retide.Retraction(3, 2)
    assert [(record.op, record.outcome) for record in table.id_history("b")] == [
        ("put", "applied"),
        ("retraction", "applied"),
    ]
    assert table.verify() == retide.Verdict(None, 3, 1, 0)


def test_a_key_is_erased(url):
    table = filled(url)
    assert table.erase("acme", dry_run=True).tables == [retide.Erased("usage", None, 2, 2, 0, 0, False)]
    assert table.erase("acme").tables[0].version == 3
    assert [event.id for event in table.events()] == ["c"]
    assert table.verify() == retide.Verdict(None, 3, 1, 0)
    with pytest.raises(retide.Error, match="parts of the key"):
        table.erase(())


def test_a_mistyped_selector_retracts_nothing():
    table = filled()
    with pytest.raises(TypeError, match="fliter"):
        table.retract(key="acme", fliter="build = 8")
    with pytest.raises(retide.Error, match="at least one"):
        table.retract(key=None)
    assert table.version == 2


def test_a_close_is_previewed_and_the_future_gives_a_warning():
    table = filled()
    assert table.preview_advance("9020-01-01") == retide.AdvancePreview(2, 3, JANUARY, FEBRUARY, True)
    with pytest.warns(retide.RetideWarning, match="in the future"):
        table.advance("9020-01-01")
    assert table.advance("end", force=True) == 4


def test_a_row_is_explained_and_changes_start_at_a_time():
    table = filled()
    story = table.explain(key=("acme", "small"), at="2020-01-20")
    assert story == table.explain(key=("acme", "small"), start=JANUARY)
    assert story["members"][0]["fields"] == {"v": Decimal("0.1")}
    with pytest.raises(retide.Error, match="either at or start"):
        table.explain(key=("acme", "small"))
    assert [outcome.version for outcome in table.changes(since="2000-01-01")] == [1, 2]
    assert list(table.changes(since="9000-01-01")) == []


def test_the_records_of_a_frame_are_listed_and_filtered():
    table = Table.create("usage", store="memory:", time="ts", id="id", tumbling="1mo", timezone="Europe/Paris")
    columns = {"id": [1, 2], "cost": [Decimal("1.50"), Decimal("2.25")]}
    for times in ([JANUARY, FEBRUARY], [datetime(2020, 1, 1, 5), datetime(2020, 2, 1, 5)], [date(2020, 3, 1)] * 2):
        table.post(pl.DataFrame(columns | {"ts": times}))
        assert [event.record["cost"] for event in table.events(filter="cost > 2")] == [Decimal("2.25")]


def test_a_refund_after_the_close_is_an_adjustment(url):
    table = filled(url)
    with pytest.raises(retide.Error, match="takes no adjustments"):
        table.adjustments()
    table.rebuild(keep_as="before", adjust="forever")
    closed = table.advance(FEBRUARY)
    assert pl.DataFrame(table.retract(id="b", dry_run=True).adjustments)["change_sum_v"].to_list() == [-2]
    table.retract(id="b")
    note = pl.DataFrame(table.adjustments(key="acme", after=closed, net=True))
    assert note.select("model", "before_sum_v", "after_sum_v", "change_sum_v").rows() == [("large", 2, None, -2)]
    assert (len(table.rows()), len(table.rows(restated=True)), len(table.adjustments(through=closed))) == (3, 2, 0)
