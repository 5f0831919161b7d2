"""The lister of TypeScript declarations, on a small file."""

import functools
import tempfile
from pathlib import Path

import pytest

from compat.surfaces.npm import declared_facts
from compat.tests.changes import assert_verdict

SOURCE = """
type Event = { time: number; id?: string };
export type Change = { put: Event } | { remove: string };
export type Row = { start: number; next?: Row };
export declare class Engine {
  apply(changes: Change[]): Promise<Row>;
  get version(): number;
}
export declare const run: (request: string) => string;
"""


@functools.cache
def list_facts(source: str) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "engine.d.ts").write_text(source)
        (Path(folder) / "index.d.ts").write_text('export * from "./engine.js";')
        return set(declared_facts(Path(folder) / "index.d.ts"))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("Event", "Renamed", None),
        ("time: number;", "time: number | bigint; key?: string;", None),
        ("{ remove: string }", "{ remove: string } | { clear: true }", None),
        ("start: number", "start: number; end: number", None),
        ("request: string", "text: string, pretty?: boolean", None),
        ("export type Row", "type Row", "Row: type"),
        ("id?: string", "id: string", "requires the field id"),
        ("remove: string", "remove: string; why: string", "only [remove]"),
        ("start: number", "start?: number", "start: may be absent"),
        ("version(): number", "version(): number | null", "version: may be null"),
        ("request: string", "request: string, pretty: boolean", "run: requires argument2"),
    ],
)
def test_declarations(old: str, new: str, named: str | None) -> None:
    assert_verdict(list_facts, SOURCE, old, new, named)
