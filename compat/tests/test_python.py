"""The Python lister, on a small module."""

import importlib.util
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from compat.surfaces.python import Lister
from compat.tests.changes import assert_verdict

SOURCE = """
from dataclasses import dataclass
from typing import Protocol, TypedDict, Unpack

__all__ = ["Clock", "Row", "Store", "window"]

class Options(TypedDict, total=False):
    session: int

class Link: ...

class Clock(Protocol):
    def now(self) -> float: ...

@dataclass
class Row:
    start: int

class Store:
    def __init__(self, link: Link) -> None:
        self.kv = link

    async def close(self) -> None: ...

def window(data: str, threads: int = 1, **options: Unpack[Options]) -> Row: ...
"""


def list_facts(source: str) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "sample.py"
        file.write_text(source)
        spec = importlib.util.spec_from_file_location("sample", file)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        with mock.patch.dict(sys.modules, sample=module):
            spec.loader.exec_module(module)
            return set(Lister(module).facts())


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("Options", "Settings", None),
        ("link: Link", "link: Link, name: str", None),
        ("data: str", "data: str | bytes = ''", None),
        ("threads: int = 1", "threads: int = 1, quiet: bool = False", None),
        ("start: int", "start: int\n    end: int = 0", None),
        ('"Row", ', "", "sample.Row: class"),
        ("threads: int = 1", "threads: int = 2", "defaults to 1"),
        ("threads: int = 1", "threads: int = 1, *, time: str", "requires time"),
        ("threads: int = 1", "quiet: bool = False, threads: int = 1", "position 2"),
        ("session: int", "gap: int", "window(session)"),
        ("start: int", "start: int\n    end: int", "Row: requires end"),
        ("self.kv", "self._kv", "Store.kv"),
        ("async def", "def", "async function"),
        ("-> float: ...", "-> float: ...\n    def sleep(self) -> None: ...", "implementation of sleep"),
    ],
)
def test_module(old: str, new: str, named: str | None) -> None:
    assert_verdict(list_facts, SOURCE, old, new, named)
