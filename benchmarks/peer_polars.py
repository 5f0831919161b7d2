"""Polars as a peer. It is timed by its lazy query alone, with its types given and its output unordered.

It runs on the streaming engine and on the in-memory one, and the faster counts.
"""

from collections.abc import Callable
from pathlib import Path

import polars as pl
from jobs import Job, fastest, timed

NAME = "Polars"
AT, VALUE = pl.col("at"), pl.col("value")
TOTALS = {"n": pl.len(), "total": VALUE.sum(), "low": VALUE.min(), "high": VALUE.max()}
MERGED = [pl.sum("n", "total"), pl.min("low"), pl.max("high")]


def events(job: Job, path: Path) -> pl.LazyFrame:
    schema: dict[str, pl.DataType] = {"key": pl.String(), "at": pl.Int64(), "value": pl.Int64()}
    if path.suffix == ".csv":
        return pl.scan_csv(path, schema={"id": pl.String(), **schema})
    if path.suffix == ".parquet":
        return pl.scan_parquet(path)
    if path.stem == "rfc3339":
        spelled = pl.scan_ndjson(path, schema=schema | {"at": pl.String()})
        return spelled.with_columns(
            AT.str.to_datetime("%Y-%m-%dT%H:%M:%S%.3fZ", time_unit="ms", cache=False).cast(pl.Int64)
        )
    if job.decimal:
        # Its JSON reader refuses a number as a decimal. The cast rounds, which restores both digits exactly.
        return pl.scan_ndjson(path, schema=schema | {"value": pl.Float64()}).cast({"value": pl.Decimal(18, 2)})
    if not job.corrected:
        return pl.scan_ndjson(path, schema=schema)
    # Like DuckDB, it is told that no id is corrected twice.
    source, op = pl.scan_ndjson(path, schema=schema | {"id": pl.String(), "op": pl.String()}).cache(), pl.col("op")
    kept = source.filter(op == "insert").join(source.filter(op != "insert"), on="id", how="anti")
    return pl.concat([kept, source.filter(op == "update")])


def tumbling(events: pl.LazyFrame) -> pl.LazyFrame:
    return events.group_by("key", s=AT // 60_000 * 60_000).agg(**TOTALS).with_columns(e=pl.col("s") + 60_000)


def sliding(events: pl.LazyFrame) -> pl.LazyFrame:
    panes = tumbling(events).join(pl.LazyFrame({"back": range(0, 300_000, 60_000)}), how="cross")
    return panes.group_by("key", s=pl.col("s") - pl.col("back")).agg(MERGED).with_columns(e=pl.col("s") + 300_000)


def session(events: pl.LazyFrame) -> pl.LazyFrame:
    """Events in one 30 s pane are in one session, so only the panes need sorting."""
    panes = events.group_by("key", pane=AT // 30_000).agg(s=AT.min(), e=AT.max() + 30_000, **TOTALS).sort("key", "s")
    opens = (pl.col("key") != pl.col("key").shift()) | (pl.col("s") >= pl.col("e").shift())
    runs = panes.with_columns(run=opens.fill_null(True).cum_sum().set_sorted())
    return runs.group_by("run").agg(pl.first("key"), pl.min("s"), pl.max("e"), *MERGED)


def prepare(job: Job, source: Path, output: Path) -> Callable[[], float]:
    windows = {"tumbling": tumbling, "sliding": sliding, "session": session}[job.window](events(job, source))
    rows = windows.select("key", pl.col("s", "e").cast(pl.Datetime("ms")), "n", "total", "low", "high")
    return fastest(
        timed(lambda: rows.sink_csv(output, maintain_order=False, engine="streaming"), output),
        timed(lambda: rows.sink_csv(output, maintain_order=False, engine="in-memory"), output),
    )
