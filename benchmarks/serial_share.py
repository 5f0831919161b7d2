#!/usr/bin/env python3
"""The share of a job's processor time that must go in order: serial_share.py RETIDE FOLDER [JOB...].

It needs a binary with its symbols, and Linux's perf with leave to see the kernel.
It samples a run on two threads.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from jobs import JOBS
from race import COMMON

# The functions of the stages that go in order, and those that run under the scheduler's lock.
IN_ORDER = {
    "cut": r"read::(reader|chunker|data|sniff)|memchr::.*rfind|Slicer|\bparquet::|snap::|zstd|ZSTD",
    "route": r"WatermarkAssigner|tracker::|Numbering::finish|retide_pipeline::",
    "write": r"write::Writer|ksys_write|renameat|do_exit|do_execve",
}


def stage(stack: str) -> str:
    """Only the kernel's frames and the innermost of ours can be trusted, since ours have no frame pointers."""
    frames = [line.split(maxsplit=1) for line in stack.strip().splitlines()]
    in_kernel = sum(address.startswith("ffff") for address, _ in frames)
    symbols = " ".join(symbol for _, symbol in frames[: in_kernel + 1])
    return next((name for name, pattern in IN_ORDER.items() if re.search(pattern, symbols)), "parallel")


def main(retide: str, folder: str, *names: str) -> None:
    for name in names or JOBS:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            job, data = JOBS[name], f"{scratch}/perf.data"
            command = [retide, "window", str(Path(folder) / job.file), *f"{COMMON} {job.flags} --threads 2".split()]
            record = ["perf", "record", "-g", "-F", "4000", "-o", data, *command, "--output", f"{scratch}/out.csv"]
            subprocess.run(record, check=True, capture_output=True)
            stacks = subprocess.check_output(["perf", "script", "-i", data, "-F", "ip,sym"], text=True)
        counts = Counter(stage(stack) for stack in stacks.split("\n\n") if stack.strip())
        shares = {part: counts[part] / counts.total() for part in IN_ORDER}
        parts = ", ".join(f"{part} {share:.1%}" for part, share in shares.items())
        print(f"{name}: {sum(shares.values()):.1%} ({parts})", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
