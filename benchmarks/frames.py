#!/usr/bin/env python3
"""Times sessions from a Polars frame in memory to another, by retide and by Polars: frames.py FOLDER.

FOLDER comes from workload.py. Polars runs the usual query and one that first groups panes, on both of its engines.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import polars as pl
from peer_polars import AT, TOTALS, session

import retide

ROUNDS = 5


def by_retide(events: pl.DataFrame, max_delay: str | None = None) -> pl.DataFrame:
    agg = ["count", "sum:value", "min:value", "max:value"]
    return pl.DataFrame(retide.window(events, key="key", time="at", session="30s", agg=agg, max_delay=max_delay))


def by_sorting(events: pl.LazyFrame) -> pl.LazyFrame:
    opens = (pl.col("key") != pl.col("key").shift()) | (AT - AT.shift() >= 30_000)
    runs = events.sort("key", "at").with_columns(run=opens.fill_null(True).cum_sum().set_sorted())
    return runs.group_by("run").agg(pl.first("key"), s=AT.min(), e=AT.max() + 30_000, **TOTALS)


def by_polars(query: pl.LazyFrame, engine: Literal["in-memory", "streaming"]) -> pl.DataFrame:
    return query.drop("run").collect(engine=engine)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main(folder: str) -> None:
    events = pl.read_parquet(Path(folder) / "events.parquet", columns=["key", "at", "value"]).rechunk()
    ways: dict[str, Callable[[], pl.DataFrame]] = {
        "retide": partial(by_retide, events),
        "retide with max_delay": partial(by_retide, events, "5s"),
    }
    for name, query in {"sorting": by_sorting, "panes": session}.items():
        for engine in ("in-memory", "streaming"):
            ways[f"Polars, {name}, {engine}"] = partial(by_polars, query(events.lazy()), engine)
    answers = [way().with_columns(pl.selectors.datetime().dt.epoch("ms")) for way in ways.values()]
    if any(sorted(answer.rows()) != sorted(answers[0].rows()) for answer in answers[1:]):
        sys.exit("the rows differ")
    rounds = [[seconds(way) for way in ways.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(ways, medians, strict=True):
        print(f"{name}: {median:.3f} s, {median / medians[0]:.1f} times retide's")


if __name__ == "__main__":
    main(*sys.argv[1:])
