from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import retide
from retide import Table

DISKS = [
    {"id": 1, "disk": "d1", "ts": datetime(2026, 1, 31, tzinfo=UTC), "gb": 10},
    {"id": 2, "disk": "d1", "ts": datetime(2026, 3, 16, 12, tzinfo=UTC), "gb": 30},
]
GB_HOURS = {"time": "ts", "key": "disk", "id": "id", "tumbling": "1mo", "agg": "integral:gb", "per": timedelta(hours=1)}


def columns(frame, *names):
    return frame.to_polars().select(names).rows()


def test_a_window_and_a_table_fill_and_keep_running_totals():
    expected = [(6720, 6960), (14880, 21840), (21600, 43440)]
    shaping = {"fill": True, "running": "1y", "from_": date(2026, 2, 1), "to": "2026-05-01"}
    assert columns(retide.window(DISKS, **GB_HOURS, **shaping), "integral_gb", "running_integral_gb") == expected
    table = Table.create("t", store="memory:", **GB_HOURS)
    table.post(DISKS)
    assert columns(table.rows(**shaping), "integral_gb", "running_integral_gb") == expected
    assert table.rows().to_polars().columns == ["disk", "start", "end", "integral_gb", "phase"]


def test_a_schedule_is_a_frame_a_file_or_mappings(tmp_path):
    lines = [{"disk": "d1", "from": date(2026, 1, 31), "every": "1mo", "timezone": "America/New_York"}]
    pl.DataFrame(lines).write_parquet(tmp_path / "schedule.parquet")
    ends = [(datetime(2026, 1, 31, 5, tzinfo=UTC),), (datetime(2026, 3, 31, 4, tzinfo=UTC),)]
    for schedule in (lines, pl.DataFrame(lines), tmp_path / "schedule.parquet"):
        assert columns(retide.window(DISKS, **GB_HOURS, schedule=schedule), "end") == ends

    table = Table.create("t", store="memory:", **GB_HOURS)
    table.post(DISKS)
    assert table.update_schedule(lines) == 3
    assert columns(table.rows(), "end") == ends
    assert table.schedule() == [lines[0] | {"from": "2026-01-31T00:00:00"}]
    table.advance("2026-02-15")
    with pytest.raises(retide.Error, match="final row"):
        table.update_schedule([lines[0] | {"from": "2026-01-20"}])


def test_the_extremes_of_the_time_field_have_its_type():
    times = [record["ts"] for record in DISKS]
    job = {"time": "ts", "tumbling": "1y", "agg": "min:ts,max:ts,duration", "per": "1d"}
    for data in (DISKS, pl.DataFrame(DISKS)):
        assert columns(retide.window(data, **job), "min_ts", "max_ts", "duration") == [(*times, 44.5)]
    seconds = [int(time.timestamp()) for time in times]
    for data in ([{"ts": second} for second in seconds], pl.DataFrame({"ts": seconds})):
        assert columns(retide.window(data, **job), "min_ts", "max_ts") == [tuple(seconds)]


def test_an_engine_integrates_in_seconds_unless_it_is_told_otherwise():
    for options, expected in [({}, 7200), ({"per": "1h", "hold": "30m"}, 1)]:
        engine = retide.Engine(tumbling="1h", agg="integral:gb", **options)
        engine.put(retide.Event(datetime(2026, 1, 1, tzinfo=UTC), id="a", fields={"gb": 2}))
        assert engine.rows()[0].values == {"integral_gb": expected}
