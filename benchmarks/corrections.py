#!/usr/bin/env python3
"""Times a correction among 1,000,000 events of one key, beside Polars recomputing that key: corrections.py."""

import json
import statistics
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import polars as pl

EVENTS = 1_000_000
GAP = 15


def recompute_seconds(events: pl.DataFrame, retracted: int) -> float:
    """Polars' best case: events in memory and sorted, integer ids, and slices, which beat its group_by here."""
    at, value = pl.col("at"), pl.col("value")
    totals = dict(start=at.min(), end=at.max() + GAP, n=pl.len(), total=value.sum(), low=value.min(), high=value.max())
    began = time.perf_counter()
    kept = events.filter(pl.col("id") != retracted)
    bounds = [0, *(kept["at"].diff() >= GAP).arg_true(), len(kept)]
    rows = pl.concat(kept[start:end].select(**totals) for start, end in pairwise(bounds))
    elapsed = time.perf_counter() - began
    assert len(rows) == 2
    return elapsed


def main() -> None:
    command = ["cargo", "bench", "--quiet", "--package", "retide-benchmarks", "--bench", "corrections"]
    ours = json.loads(subprocess.run(command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE).stdout)
    large, small, retraction = ours["one_session_us"], ours["sessions_of_100_us"], ours["retraction_us"]
    print(f"split and rejoin: {large:.1f} us in one session, {small:.1f} us in sessions of 100, {large / small:.2f}x")

    nth = pl.int_range(EVENTS)
    events = pl.select(id=nth, at=nth * 10, value=nth * 7919 % 1000)
    polars = statistics.median(recompute_seconds(events, retracted) for retracted in range(5, EVENTS, 10_000)) * 1e6
    print(f"retraction: {retraction:.1f} us, Polars {polars:.0f} us, 1/{polars / retraction:.0f}")


if __name__ == "__main__":
    main()
