"""The engine, one change at a time."""

import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Unpack

from retide import _native
from retide._aggregate import Adapter, CustomAgg
from retide._errors import Error, Refusal
from retide._job import WindowOptions, job_of
from retide._rows import Decoder, GivenId, GivenKey, Outcome, Row, key_of, key_parts, text_of
from retide._times import Clock, GivenTime, Watermark

Revision = int | float | Decimal | datetime


@dataclass(frozen=True)
class Event:
    """Something that happened. Putting it replaces the event with its id, unless that has a higher revision."""

    time: GivenTime
    _: KW_ONLY
    id: GivenId = ""
    key: GivenKey = ""
    fields: Mapping[str, Decimal | float | str | None] = field(default_factory=dict)
    revision: Revision | None = None


@dataclass(frozen=True)
class Remove:
    """A retraction, for `Engine.apply`. It wins a tie of revisions."""

    id: GivenId
    _: KW_ONLY
    revision: Revision | None = None


class Engine:
    """Keeps windows exactly right under puts, replacements and removals.

    Each accepted command gives an `Outcome`. A refused one raises `Refusal`, and changes nothing.
    Threads may share an engine, and take turns.
    """

    def __init__(
        self,
        *,
        agg: str | CustomAgg | Iterable[str | CustomAgg] = "count",
        append_only: bool = False,
        snapshot: bytes | None = None,
        **options: Unpack[WindowOptions],
    ) -> None:
        """With `append_only` it keeps summaries, and events need no id. A `snapshot` needs the options it had."""
        job = job_of("time", options, WindowOptions) | ({} if append_only else {"id": "id"})
        # An adapter must not hold the engine, which would make a cycle that no collector can see.
        clock = Clock(_native.Engine(json.dumps(job), [], None).clock)
        aggregates = [
            (each.name, each.field, Adapter(each.aggregate, clock.time)) if isinstance(each, CustomAgg) else each
            for each in (agg.split(",") if isinstance(agg, str) else [agg] if isinstance(agg, CustomAgg) else agg)
        ]
        if not all(isinstance(each, str | tuple) for each in aggregates):
            raise Error("usage", 'each agg must be text such as "sum:amount", or CustomAgg(name, field, aggregate)')
        self._native = _native.Engine(json.dumps(job), aggregates, snapshot)
        self._clock, self._decoder = clock, Decoder(clock, self._native.columns)
        if len(dict(self._native.columns)) < len(aggregates):
            raise Error("usage", "two aggregates have the same name; drop or rename one")
        self._lock = threading.RLock()

    def _outcome(self, verdict: Any) -> Outcome:
        refused, accepted = verdict
        if refused is None:
            return self._decoder.outcome(accepted)
        code, message, id, row = refused
        refusal = Refusal(code, message)
        refusal.id, refusal.row = id, row and self._decoder.row_id(row)
        raise refusal

    def _plain(self, change: Event | Remove) -> tuple[object, object]:
        if not isinstance(change, Event | Remove):
            raise Error("usage", f"{change!r} is not a change; it must be an Event or a Remove")
        id, revision = text_of("an id", change.id), change.revision
        if isinstance(revision, datetime):
            revision = Clock().read("a revision", revision)
        if isinstance(change, Remove):
            return id, revision
        if not isinstance(change.fields, Mapping):
            raise Error("usage", f"an event's fields are {change.fields!r}; they must be a mapping")
        time = self._clock.read("an event's time", change.time)
        return (id, key_parts(change.key), time, list(change.fields.items())), revision

    def _event(self, plain: Any) -> Event:
        id, key, time, fields = plain
        return Event(self._clock.time(time), id=id, key=key_of(key), fields=dict(fields))

    def put(self, event: Event) -> Outcome:
        """Inserts an event, or replaces the one with its id, across keys and windows."""
        return self.apply([event])

    def remove(self, id: GivenId, *, revision: Revision | None = None) -> Outcome:
        """Retracts an event. Its id may be put again."""
        return self.apply([Remove(id, revision=revision)])

    def apply(self, changes: Iterable[Event | Remove]) -> Outcome:
        """Applies a transaction, whole or not at all. Each id may occur once."""
        plain = [self._plain(change) for change in changes]
        with self._lock:
            return self._outcome(self._native.apply(plain))

    def advance(self, to: GivenTime) -> Outcome:
        """Raises the watermark. "end" makes every row final."""
        with self._lock:
            return self._outcome(self._native.advance(self._clock.read_watermark(to), False))

    def forget(self, to: GivenTime) -> Outcome:
        """Raises the watermark, then frees what is final. Final rows leave `rows`, and their ids are sealed."""
        with self._lock:
            return self._outcome(self._native.advance(self._clock.read_watermark(to), True))

    def rows(self) -> list[Row]:
        """By key, then start, then end."""
        with self._lock:
            return [self._decoder.row(row) for row in self._native.rows()]

    def event(self, id: GivenId) -> Event | None:
        """The event with this id, without its revision, unless it is removed or sealed."""
        with self._lock:
            plain = self._native.event(text_of("an id", id))
        return None if plain is None else self._event(plain)

    def events(self) -> list[Event]:
        """Every event that is not removed or sealed, by id."""
        with self._lock:
            return [self._event(plain) for plain in self._native.events()]

    def is_correctable(self, id: GivenId) -> bool:
        """Whether the event is in no final row."""
        with self._lock:
            return self._native.is_correctable(text_of("an id", id))

    def is_within_lateness(self, key: GivenKey, time: GivenTime) -> bool:
        """Whether a new event would touch no final row."""
        with self._lock:
            return self._native.is_within_lateness(key_parts(key), self._clock.read("the time", time))

    def snapshot(self) -> bytes:
        """The engine's state, versioned and checksummed, for `Engine(snapshot=...)`."""
        with self._lock:
            return self._native.snapshot()

    def _status(self) -> tuple[int, int | None, int, int]:
        with self._lock:
            return self._native.status()

    @property
    def version(self) -> int:
        """How many commands have been accepted."""
        return self._status()[0]

    @property
    def watermark(self) -> Watermark:
        return self._clock.watermark(self._status()[1])

    @property
    def live_events(self) -> int:
        """How many events are neither removed nor sealed."""
        return self._status()[2]

    @property
    def sealed_events(self) -> int:
        return self._status()[3]
