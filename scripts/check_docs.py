#!/usr/bin/env python3
"""Runs the `console` and `pycon` blocks of Markdown files, and checks what they print: check_docs.py FILE...

Each file's commands run in order, in a scratch copy of the examples, with `retide` from the PATH.
"""

import contextlib
import difflib
import doctest
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command goes on past a line that ends in a backslash or a pipe.
COMMAND = re.compile(r"^\$ ((?:.*[\\|]\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def commands(page: Path) -> Iterator[tuple[str, str]]:
    for block in BLOCK.findall(page.read_text(encoding="utf-8")):
        yield from COMMAND.findall(block)


def failures(page: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(__file__).parent.parent / "examples", Path(folder) / "examples")
        for command, expected in commands(page):
            ran = subprocess.run(
                ["bash", "-c", f"exec 2>&1; {command}"], cwd=folder, input="", stdout=subprocess.PIPE, encoding="utf-8"
            )
            if ran.stdout != expected:
                difference = difflib.ndiff(expected.splitlines(), ran.stdout.splitlines())
                yield "\n".join([f"{page}: $ {command}", *difference])
        with contextlib.chdir(folder):
            if doctest.testfile(str(page), module_relative=False, encoding="utf-8").failed:
                yield f"{page}: its Python examples differ"


if __name__ == "__main__":
    pages = [Path(name).resolve() for name in sys.argv[1:]]
    found = [failure for page in pages for failure in failures(page)]
    print(*found, f"{sum(1 for page in pages for _ in commands(page))} commands, {len(found)} differ", sep="\n\n")
    sys.exit(bool(found))
