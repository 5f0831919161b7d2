"""What a table says of its events, and of the changes that it would make."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, TypedDict

from retide import _native
from retide._results import Frame
from retide._rows import Delta, GivenKey, Key, key_of, key_parts
from retide._times import Clock, GivenTime, Time


class Selectors(TypedDict, total=False):
    """Which events are meant. An event must meet all the conditions that are given."""

    key: GivenKey | None
    """A key, or its first parts."""
    from_: GivenTime | None
    """The earliest time."""
    to: GivenTime | None
    """The first time that is too late."""
    filter: str | None
    """A SQL expression over the fields of the event's record."""
    id: GivenKey | None
    """An id, or a tuple where it has several fields."""


@dataclass(frozen=True)
class StoredEvent:
    """An event that counts in a table's rows."""

    id: str | None
    """An id of several fields is a JSON list of their texts."""
    version: int
    """The commit that put it."""
    key: Key
    time: Time
    start: Time | None
    """With `end`, the bounds of its row. They are None for sliding windows."""
    end: Time | None
    record: dict[str, Any]
    """Its fields as they were written. A JSON number with a fraction is a Decimal."""
    partial: bool
    """Whether the table stores only the fields that it uses, so that `record` has no others."""


@dataclass(frozen=True)
class IdRecord:
    """A record that named an id."""

    version: int
    input: str
    line: int
    op: Literal["put", "retraction"] | None
    outcome: Literal["applied", "unchanged", "stale", "filtered", "refused", "unreadable"]
    reason: str | None
    record: dict[str, Any] | str | None
    """It is text if it could not be read, and None if `retract` made it."""


@dataclass(frozen=True)
class Retraction:
    """What `Table.retract` did, or would do."""

    version: int
    """The commit. After a dry run, or if no event matched, it is the table's last version."""
    events: int
    deltas: tuple[Delta, ...] | None = None
    """After a dry run, what it would do to the rows."""
    adjustments: Frame | None = None
    """After a dry run in a table that takes adjustments, those that it would book."""


@dataclass(frozen=True)
class Erased:
    """What one table had of a key when its erasure began."""

    table: str
    version: int | None
    """The version that records the erasure. It is None after a dry run, and if there was nothing to erase."""
    records: int
    rows: int
    adjustments: int
    rejects: int
    shares_rows: bool
    """Whether the table has another key, so that the rows which counted those records stay, and change."""


@dataclass(frozen=True)
class Erasure:
    """What `Table.erase` did, or would do."""

    tables: list[Erased]
    unreached_tables: list[str]
    """The tables of the store that may still have the key, each with the cause and the remedy."""
    unreached_places: list[str]


@dataclass(frozen=True)
class AdvancePreview:
    """What `Table.advance` would do."""

    version: int
    rows: int
    """How many rows would become final."""
    start: Time | None
    """With `end`, the range of those rows."""
    end: Time | None
    past_clock: bool


@dataclass(frozen=True)
class Verdict:
    """What `Table.verify` found."""

    fault: str | None
    """The first thing that is wrong, or None if all is well."""
    version: int
    rows: int
    final_rows: int


def exact_json(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def native_selection(
    clock: Clock,
    *,
    key: GivenKey | None = None,
    from_: GivenTime | None = None,
    to: GivenTime | None = None,
    filter: str | None = None,
    id: GivenKey | None = None,
) -> _native.Selection:
    start, end = [None if time is None else clock.read("a bound", time) for time in (from_, to)]
    keys, ids = [None if given is None else key_parts(given) for given in (key, id)]
    return _native.Selection(keys, start, end, filter, ids)


def bounds_of(clock: Clock, bounds: tuple[int, int] | None) -> tuple[Time | None, Time | None]:
    return (None, None) if bounds is None else (clock.time(bounds[0]), clock.time(bounds[1]))


def event_of(clock: Clock, plain: Any) -> StoredEvent:
    id, version, key, time, bounds, record, partial = plain
    start, end = bounds_of(clock, bounds)
    return StoredEvent(id or None, version, key_of(key), clock.time(time), start, end, exact_json(record), partial)
