"""Runs the `console` blocks of a release's pages with today's `retide`. They include the hosts in examples/hosts."""

import difflib
import functools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compat.programs.output import agrees
from compat.project import CannotCheck
from compat.releases import Release

BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command goes on past a line that ends in a backslash or a pipe.
COMMAND = re.compile(r"^\$ ((?:.*[\\|]\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# The text of these commands may change, so only their exit codes are checked.
FREE_TEXT = ("retide inspect", "retide demo")


@dataclass(frozen=True)
class Ran:
    place: str
    command: str
    expected: str
    printed: str
    exit_code: int


def run_page(release: Release, page: Path) -> Iterator[Ran]:
    """Runs a page's commands in order, in one scratch folder, since each may use the files of those before it."""
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(release.tree / "examples", Path(folder) / "examples")
        for block in BLOCK.finditer(text):
            for found in COMMAND.finditer(text, block.start(1), block.end(1)):
                command, expected = found.groups()
                line = text.count("\n", 0, found.start()) + 1
                # The pages' own loops can wait for ever, as for a server that did not start.
                shell = ["timeout", "60", "bash", "-c", f"exec 2>&1; {command}"]
                ran = subprocess.run(shell, cwd=folder, input="", stdout=subprocess.PIPE, encoding="utf-8")
                yield Ran(f"{release.name_of(page)}:{line}", command, expected, ran.stdout, ran.returncode)


@functools.cache
def run_all(release: Release) -> list[Ran]:
    commands = [ran for page in release.pages() for ran in run_page(release, page)]
    if not commands:
        raise CannotCheck(f"found no commands in the docs of {release.commit}")
    return commands


def failures(release: Release) -> Iterator[str]:
    for ran in run_all(release):
        if not ran.command.startswith(FREE_TEXT) and not agrees(ran.expected, ran.printed):
            difference = difflib.ndiff(ran.expected.splitlines(), ran.printed.splitlines())
            yield "\n".join([f"{ran.place}: $ {ran.command}", *difference])


def exit_codes(release: Release) -> Iterator[str]:
    """The pages do not show exit codes, so these are recorded and compared as a surface is."""
    for ran in run_all(release):
        yield f"{ran.place}: exits with {ran.exit_code}"
