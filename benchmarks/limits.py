#!/usr/bin/env python3
"""Tries each stated limit under a cap on memory and time: limits.py RETIDE [WORD...].

It fails if a case crashes, hangs, or does not end as stated. Words choose the cases whose names have one.
"""

import contextlib
import http.client
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from limit_cases import Case, Request, cases

SECONDS = 120


def feed(pipe: int, pieces: Iterable[bytes]) -> None:
    """A refusal closes the pipe early, which is what ends an endless input."""
    with contextlib.suppress(BrokenPipeError), open(pipe, "wb") as file:
        file.writelines(pieces)


def send(log: Path, requests: Iterable[Request]) -> tuple[int, str]:
    """Gives the last answer of the server that writes `log`."""
    deadline, answer = time.monotonic() + 10, (0, "the server did not start")
    while not (port := re.search(r"127\.0\.0\.1:(\d+)", log.read_text())):
        if time.monotonic() > deadline:
            return answer
        time.sleep(0.02)
    for method, route, body in requests:
        connection = http.client.HTTPConnection("127.0.0.1", int(port[1]), timeout=SECONDS)
        try:
            # The answer may come before the body is all sent.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, route, body)
            response = connection.getresponse()
            answer = response.status, response.read(2000).decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            return 0, repr(error)
        finally:
            connection.close()
    return answer


def attempt(retide: str, case: Case) -> tuple[int, str, float, int]:
    """In the working folder. Gives the exit or HTTP status, what was said, the seconds and the peak bytes."""
    for command in case.setup:
        subprocess.run([retide, *command.split()], input=b"t\n1\n", check=True, capture_output=True)
    case.prepare()
    reading, writing = os.pipe()
    log, output, began = Path("log"), Path("output"), time.monotonic()
    with log.open("wb") as stderr, (output if case.reads_output else Path(os.devnull)).open("wb") as stdout:
        process = subprocess.Popen(
            [retide, *case.command.split()],
            stdin=reading,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (case.gib << 30, case.gib << 30)),
        )
    os.close(reading)
    timer = threading.Timer(SECONDS, process.kill)
    threads = [threading.Thread(target=feed, args=(writing, case.stdin())), timer]
    for thread in threads:
        thread.start()
    answer = send(log, case.requests()) if case.command.startswith("serve") else None
    if answer:
        os.kill(process.pid, signal.SIGTERM)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode, seconds = os.waitstatus_to_exitcode(status), time.monotonic() - began
    timer.cancel()
    for thread in threads:
        thread.join()
    said = log.read_text(errors="replace")
    if case.reads_output:
        with output.open(errors="replace") as file:
            said += file.read(2000)
    code, said = answer if answer and process.returncode == 0 else (process.returncode, said)
    return code, said, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(retide: str, words: list[str]) -> int:
    os.environ.pop("RETIDE_STORE", None)
    os.environ.pop("RETIDE_TOKEN", None)
    failures = 0
    for case in cases():
        if words and not any(word in case.name for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            code, said, seconds, peak = attempt(retide, case)
        is_as_stated = code == case.status and case.says in said
        outcome = "ok" if is_as_stated else "HUNG" if seconds >= SECONDS else "CRASHED" if code < 0 else "WRONG"
        print(f"{case.name:<58} {outcome:<8} {code:>4} {seconds:6.2f} s {peak / 1e6:6.0f} MB", flush=True)
        if not is_as_stated:
            failures += 1
            print(f"    expected {case.status} and {case.says!r}, found {said[:300]!r}")
    return int(failures > 0)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(os.path.abspath(shutil.which(sys.argv[1]) or sys.argv[1]), sys.argv[2:]))
