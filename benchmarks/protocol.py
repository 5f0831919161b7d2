#!/usr/bin/env python3
"""Times the command protocol, with its output discarded: protocol.py RETIDE."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

CONFIG = {"window": {"kind": "session", "gap": 10}, "lateness": 20}


def transaction(name: int, events: Iterable[int], spacing: int) -> dict[str, object]:
    puts = [{"id": f"e{i}", "key": f"k{i % 64}", "at": spacing * (i // 64), "value": i % 100} for i in events]
    return {"id": f"t{name}", "kind": "transaction", "changes": [{"op": "put", "event": event} for event in puts]}


def median_seconds(command: list[str], rounds: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(rounds))


def stream_command(nth: int) -> dict[str, object]:
    """One event a command, each its own session, and a forget after every thousand."""
    if nth % 1000 == 999:
        return {"id": f"f{nth}", "kind": "forget", "to": 12 * (nth // 64)}
    return transaction(nth, [nth], 12)


def main(retide: str, path: Path) -> None:
    commands = [transaction(nth, range(nth * 128, nth * 128 + 128), 8) for nth in range(32)]
    path.write_text(json.dumps({"schema_version": 1, "config": CONFIG, "commands": commands}))
    process = median_seconds([retide, "run", str(path)], 101) * 1000
    bench = ["cargo", "bench", "--quiet", "--package", "retide-benchmarks", "--bench", "request"]
    call = float(subprocess.check_output(bench, cwd=Path(__file__).parent, input=path.read_bytes()))
    print(f"run, 4,096 events: {process:.1f} ms as a process, {call:.1f} ms as a library call")
    for count in (100_000, 1_000_000):
        with path.open("w") as lines:
            print(json.dumps({"config": CONFIG}), file=lines)
            lines.writelines(json.dumps(stream_command(nth)) + "\n" for nth in range(count))
        seconds = median_seconds([retide, "stream", str(path)], 3)
        print(f"stream, {count:,} commands: {seconds:.2f} s, {seconds / count * 1e6:.1f} us each")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder) / "input")
