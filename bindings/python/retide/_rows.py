"""Rows, the changelog, and the view that folds it."""

import enum
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from typing import Any, Literal
from uuid import UUID

from retide import _native
from retide._errors import Error
from retide._times import Clock, Time, Watermark, ticks, watermark_ticks

Key = str | tuple[str, ...]
"""Text, or a tuple where it has several parts."""
GivenId = str | int | UUID
GivenKey = GivenId | Sequence[GivenId]
Value = Decimal | int | str | None
"""Counts are integers, and measures exact decimals."""

# Wide enough that dropping a value's trailing zeros rounds nothing.
_EXACT = Context(prec=200)


@dataclass(frozen=True)
class RowId:
    key: Key
    start: Time
    end: Time


@dataclass(frozen=True)
class Row:
    """The aggregates of one key in the window from `start` to just before `end`."""

    key: Key
    start: Time
    end: Time
    phase: Literal["open", "closing", "final"]
    values: dict[str, Value]
    """By column, as in "count" or "sum_amount"."""
    members: tuple[str, ...] = ()

    @property
    def id(self) -> RowId:
        return RowId(self.key, self.start, self.end)


@dataclass(frozen=True)
class Delta:
    """A change to one row. An insert has only `after`, and a delete only `before`."""

    before: Row | None
    after: Row | None


@dataclass(frozen=True)
class Outcome:
    """What one accepted command changed: first the deletes, then the upserts."""

    version: int
    watermark: Watermark
    deltas: tuple[Delta, ...]
    stale: tuple[str, ...] = ()
    """The ids whose changes lost to a higher revision."""


def text_of(name: str, value: object) -> str:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, bool) or not isinstance(value, str | UUID | numbers.Integral):
        raise Error("usage", f"{name} is {value!r}; it must be text, an integer or a UUID")
    return str(value)


def key_parts(key: GivenKey) -> list[str]:
    return [text_of("a key", part) for part in (key if isinstance(key, tuple | list) else [key])]


def key_of(parts: list[str]) -> Key:
    return parts[0] if len(parts) == 1 else tuple(parts)


@dataclass(frozen=True)
class Decoder:
    """Makes rows and outcomes of the native half's tuples."""

    clock: Clock
    columns: list[tuple[str, bool]]

    def row_id(self, plain: Any) -> RowId:
        key, start, end = plain
        return RowId(key_of(key), self.clock.time(start), self.clock.time(end))

    def row(self, plain: Any) -> Row:
        (key, start, end), phase, values, members = plain
        named = {
            name: int(value) if counts else value for (name, counts), value in zip(self.columns, values, strict=True)
        }
        return Row(key_of(key), self.clock.time(start), self.clock.time(end), phase, named, tuple(members))

    def outcome(self, plain: Any) -> Outcome:
        version, watermark, pairs, stale = plain
        deltas = tuple(Delta(before and self.row(before), after and self.row(after)) for before, after in pairs)
        return Outcome(version, self.clock.watermark(watermark), deltas, tuple(stale))


def _identity(row: Row) -> tuple[tuple[str, ...], int, int]:
    return tuple(key_parts(row.key)), ticks(row.start), ticks(row.end)


def _comparable(row: Row) -> object:
    def spelled(value: Value) -> str:
        return repr(_EXACT.normalize(value) if isinstance(value, Decimal | int) else value)

    values = [f"{name!r}={spelled(value)}" for name, value in sorted(row.values.items())]
    return _identity(row), row.phase, values, row.members


class View:
    """The rows that a changelog folds to. It checks every outcome, so it never silently drifts from its source."""

    def __init__(self, rows: Iterable[Row] = (), *, version: int = 0, watermark: Watermark = None) -> None:
        """Empty, or holding the `rows` of a `version`."""
        rows = list(rows)
        self._checker = _native.View([_comparable(row) for row in rows], version, watermark_ticks(watermark))
        self._rows = {_identity(row): row for row in rows}
        self._version = version
        self._watermark = watermark

    def apply(self, outcome: Outcome) -> None:
        """Applies one outcome whole, or raises and stays as it was. The last one, delivered again, is a no-op."""
        pairs = [(delta.before, delta.after) for delta in outcome.deltas]
        plain = [(before and _comparable(before), after and _comparable(after)) for before, after in pairs]
        self._checker.apply(outcome.version, watermark_ticks(outcome.watermark), plain)
        for before, after in pairs:
            if after:
                self._rows[_identity(after)] = after
            elif before:
                self._rows.pop(_identity(before), None)
        self._version = outcome.version
        self._watermark = outcome.watermark

    def rows(self) -> list[Row]:
        """By key, then start, then end."""
        return [self._rows[identity] for identity in sorted(self._rows)]

    @property
    def version(self) -> int:
        return self._version

    @property
    def watermark(self) -> Watermark:
        return self._watermark
