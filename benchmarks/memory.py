#!/usr/bin/env python3
"""Measures peak memory: memory.py RETIDE SMALL LARGE.

SMALL and LARGE are folders from workload.py, with 500,000 and 5,000,000 events.
"""

import os
import subprocess
import sys
from pathlib import Path

COMMON = "--key key --time at --agg count,sum:value,min:value,max:value --output-format csv"
CORRECTIONS = "--session 30s --id id --op op --max-delay 5s --lateness 2m"
BOUNDED = {
    "tumbling": ("events.ndjson", "--tumbling 1m --max-delay 5s"),
    "sliding": ("events.ndjson", "--sliding 5m --slide 1m --max-delay 5s"),
    "session": ("events.ndjson", "--session 30s --max-delay 5s"),
    "corrections": ("corrections.ndjson", f"{CORRECTIONS} --remember 5m"),
}


def peak_bytes(retide: str, path: Path, flags: str) -> int:
    command = [retide, "window", str(path), *f"{COMMON} {flags}".split()]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def count_events(folder: Path) -> int:
    with (folder / "events.ndjson").open("rb") as lines:
        return sum(1 for _ in lines)


def main(retide: str, small: Path, large: Path) -> None:
    def peaks(name: str, flags: str) -> list[int]:
        return [peak_bytes(retide, folder / name, flags) for folder in (small, large)]

    for job, (name, flags) in BOUNDED.items():
        low, high = peaks(name, flags)
        print(f"{job}: {low / 1e6:.1f} MB, then {high / 1e6:.1f} MB")
    more_events = count_events(large) - count_events(small)
    for what, name, flags in [
        ("a correctable event", "events.ndjson", "--session 30s --id id"),
        ("a remembered id", "corrections.ndjson", CORRECTIONS),
        ("a remembered id that can lapse", "corrections.ndjson", f"{CORRECTIONS} --remember 30d"),
    ]:
        low, high = peaks(name, flags)
        print(f"{what}: {(high - low) / more_events:.1f} bytes")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
