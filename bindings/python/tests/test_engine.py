import dataclasses
import enum
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import retide
from retide import CustomAgg, Engine, Event, Remove, View


class Spelled:
    """It changes its state in place, and may hand back the other."""

    def empty(self):
        return []

    def add(self, state, sample):
        state.append((sample.time, sample.id, sample.value))
        return state

    def merge(self, state, other):
        return state + other if state else other

    def finish(self, state):
        return "".join(value for _, _, value in sorted(state))


def sessions(events, gap):
    found = []
    for event in sorted(events, key=lambda event: (event.key, event.time, event.id)):
        if not found or found[-1][0] != event.key or event.time >= found[-1][2]:
            found.append([event.key, event.time, None, ""])
        found[-1][2:] = event.time + gap, found[-1][3] + event.fields["letter"]
    return found


def test_a_python_aggregate_and_a_view_stay_right_under_corrections():
    options = {"session": 12, "agg": ["count", CustomAgg("spelled", "letter", Spelled())]}
    engine, view, live, dice = Engine(**options), View(), {}, random.Random(1)
    for step in range(1200):
        id = str(dice.randrange(400))
        if id in live and dice.random() < 0.3:
            view.apply(engine.remove(live.pop(id).id))
        else:
            live[id] = Event(dice.randrange(600), id=id, key=dice.choice("ab"), fields={"letter": dice.choice("xyz")})
            view.apply(engine.put(live[id]))
        if step % 100 == 99:
            assert [[row.key, row.start, row.end, row.values["spelled_letter"]] for row in view.rows()] == sessions(
                live.values(), 12
            )
            assert view.rows() == engine.rows()
            engine = Engine(**options, snapshot=engine.snapshot())
    assert engine.events() == [live[id] for id in sorted(live)]


def test_a_refusal_names_its_row_and_changes_nothing():
    engine = Engine(session=30)
    engine.apply(Event(time, id=time, key=("eu", 7)) for time in (0, 20, 40))
    engine.advance(35)
    with pytest.raises(retide.Refusal) as raised:
        engine.remove(20)
    assert (raised.value.code, raised.value.id, raised.value.row) == ("final", "20", retide.RowId(("eu", "7"), 0, 30))
    assert (engine.version, engine.watermark, engine.live_events) == (2, 35, 3)
    engine.apply([Remove(20), Event(25, id=25, key=("eu", 7))])
    assert engine.is_correctable(25) and not engine.is_within_lateness("other", 0)
    assert engine.forget("end").watermark == "end"
    assert (engine.rows(), engine.event(25), engine.sealed_events) == ([], None, 3)


def test_values_are_exact_and_revisions_order_changes():
    engine = Engine(tumbling=10, agg="count,sum:v,last:v", members=True)
    engine.put(Event(1, id="a", fields={"v": 0.1}, revision=2))
    [delta] = engine.put(Event(2, id="b", fields={"v": Decimal("0.2")})).deltas
    assert delta.after == retide.Row(
        "", 0, 10, "open", {"count": 2, "sum_v": Decimal("0.3"), "last_v": Decimal("0.2")}, ("a", "b")
    )
    assert engine.remove("a", revision=1).stale == ("a",)
    for value, code in [(float("nan"), "bad-number"), (10**20, "bad-number"), ("x", "bad-number"), ([], "bad-value")]:
        with pytest.raises(retide.Error) as raised:
            engine.put(Event(1, id="c", fields={"v": value}))
        assert raised.value.code == code


def test_the_two_halves_of_a_repeated_hour_are_two_rows():
    engine, view = Engine(tumbling="1h", timezone="Europe/Paris", append_only=True), View()
    view.apply(engine.put(Event("2026-10-25T02:30:00+02:00")))
    view.apply(engine.put(Event(datetime(2026, 10, 25, 1, 30, tzinfo=UTC))))
    assert [row.start.isoformat() for row in view.rows()] == ["2026-10-25T02:00:00+02:00", "2026-10-25T02:00:00+01:00"]
    assert all(row.end - row.start == timedelta(hours=1) for row in view.rows())


def test_a_view_refuses_what_is_missing_or_altered():
    engine, view = Engine(tumbling=10), View()
    first, second = (engine.put(Event(1, id=id)) for id in "ab")
    wrong = dataclasses.replace(second.deltas[0].before, values={"count": 5})
    view.apply(first)
    view.apply(first)
    for outcome, code in [
        (dataclasses.replace(second, version=3), "version-gap"),
        (dataclasses.replace(second, deltas=(retide.Delta(wrong, second.deltas[0].after),)), "stale-before"),
    ]:
        with pytest.raises(retide.Error) as raised:
            view.apply(outcome)
        assert raised.value.code == code
    resumed = View(view.rows(), version=view.version)
    resumed.apply(second)
    assert resumed.rows() == engine.rows()


def test_an_aggregate_that_raises_ends_its_engine():
    class Forgetful(Spelled):
        def add(self, state, sample):
            state.append(sample)

    engine = Engine(tumbling=10, agg=[CustomAgg("x", "v", Forgetful())])
    for call in (lambda: engine.put(Event(1, id="a", fields={"v": 1})), engine.rows):
        with pytest.raises(retide.Error, match="add returned None") as raised:
            call()
        assert (raised.value.code, type(raised.value.__cause__)) == ("aggregate-failed", TypeError)


def test_snapshots_are_checked_and_never_pickled():
    engine = Engine(tumbling=10, append_only=True, agg=[CustomAgg("x", "v", Spelled())])
    engine.put(Event(1, fields={"v": "a"}))
    for call, code in [
        (engine.snapshot, "snapshot-state"),
        (lambda: Engine(tumbling=5, snapshot=Engine(tumbling=10).snapshot()), "snapshot-config"),
        (lambda: Engine(tumbling=5, snapshot=b"junk"), "snapshot-corrupt"),
    ]:
        with pytest.raises(retide.Error) as raised:
            call()
        assert raised.value.code == code


def test_threads_take_turns():
    engine = Engine(tumbling=10)
    with ThreadPoolExecutor(4) as pool:
        versions = pool.map(lambda id: engine.put(Event(1, id=id)).version, range(500))
    assert sorted(versions) == list(range(1, 501))


def test_an_enum_is_its_value_and_a_uuid_its_text():
    plan, id = enum.Enum("Plan", {"PRO": "pro"}, type=str).PRO, uuid.UUID(int=1)
    engine = Engine(tumbling=10)
    engine.put(Event(0, id=id, key=plan))
    assert (engine.rows()[0].id, engine.event(str(id)).time) == (retide.RowId("pro", 0, 10), 0)


def test_the_unit_of_a_number_is_never_guessed():
    with pytest.raises(retide.Error, match="has no unit"):
        Engine(tumbling="1m").put(Event(1_700_000_000, id="a"))
