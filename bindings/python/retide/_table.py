"""Durable tables."""

import builtins
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, Self, Unpack

from retide import _native
from retide._audit import (
    AdvancePreview,
    Erased,
    Erasure,
    IdRecord,
    Retraction,
    Selectors,
    StoredEvent,
    Verdict,
    bounds_of,
    event_of,
    exact_json,
    native_selection,
)
from retide._data import Data, Path, native_data
from retide._errors import Error, Refusal
from retide._job import Duration, JobOptions, job_of, whole
from retide._results import Frame, Reject, Summary, refusals_told, reject_of, warn
from retide._rows import Decoder, GivenKey, Outcome, key_parts
from retide._times import Clock, GivenTime
from retide.store import Store


@dataclass(frozen=True)
class Receipt:
    """What became of a post. It is given only once that is durable."""

    version: int
    duplicate: bool
    """Whether it had been posted before. The rest is then as it was the first time."""
    summary: Summary
    rejects: list[Reject]
    """The first 100. The table keeps them all."""


def _native_store(store: Store | Path | None) -> _native.Store:
    return (store if isinstance(store, Store) else Store(store or os.environ.get("RETIDE_STORE", "retide.db")))._link()


class _RebuildOptions(JobOptions, total=False):
    adjust: Duration | None


def _adjust(duration: object) -> dict[str, object]:
    """The option that only tables have. It is spelt as any other duration is."""
    return {"adjust": job_of("", {"lateness": duration}).get("lateness")}


def _changes(
    skip_advance: int | Sequence[int], time: str | None, options: Mapping[str, object]
) -> tuple[str, list[str], list[int]]:
    """The options that a rebuild sets as JSON, those that it unsets, and the versions that it skips."""
    given = job_of(time or "", {name: value for name, value in options.items() if name != "adjust"})
    given |= _adjust(options.get("adjust"))
    # The native side cannot tell a default that was given from an option that was left out.
    unset = [name for name in options if given.get(name) in (None, []) or given[name] is False]
    versions = skip_advance if isinstance(skip_advance, Sequence) else [skip_advance]
    return json.dumps(given), unset, [whole("skip_advance", version) for version in versions]


def _wall_time(name: str, time: date | str) -> int:
    # With no zone a datetime is local, as `datetime.now()` is.
    return Clock().read(name, time.astimezone() if isinstance(time, datetime) else time)


class Table:
    """A job that lives in a store, and counts each record once through any crash.

    `store` is a URL or a `Store`. The default is $RETIDE_STORE, else the SQLite file retide.db.
    Calls block, without the GIL. Threads, processes and the command may all use one table at once.
    """

    def __init__(self, name: str, native: _native.Table) -> None:
        """Use `create` or `open`."""
        self.name = name
        self._attach(native)

    def _attach(self, native: _native.Table) -> None:
        self._handle: _native.Table | None = native
        self._clock = Clock(native.clock())
        self._decoder = Decoder(self._clock, native.columns())

    @classmethod
    def create(
        cls,
        name: str,
        *,
        time: str,
        store: Store | Path | None = None,
        store_fields: Literal["used", "all"] | None = None,
        from_table: str | None = None,
        adjust: Duration | None = None,
        **options: Unpack[JobOptions],
    ) -> Self:
        """Creates a table, or opens it if it has the same job. The options are those of `window`.

        A table keeps its records whole. With `store_fields="used"` it keeps only the fields that it computes with.
        With `from_table`, it reads the records of that table: all so far before this returns, and then each new one.
        With `adjust`, a duration or "forever", it takes changes to the events of final rows as `adjustments`.
        """
        if store_fields not in (None, "used", "all"):
            raise Error("usage", f"store_fields is {store_fields!r}; it must be one of used, all")
        if options.get("emit"):
            raise Error("usage", "a table takes no emit; it has both rows() and changes()")
        job = json.dumps(
            job_of(time, options) | _adjust(adjust) | {"store_fields": store_fields, "from_table": from_table}
        )
        warn(_native.table_warnings(job))
        native, warnings = _native.create_table(_native_store(store), name, job)
        warn(warnings)
        return cls(name, native)

    @classmethod
    def open(cls, name: str, *, store: Store | Path | None = None) -> Self:
        return cls(name, _native.open_table(_native_store(store), name))

    @staticmethod
    def list(*, store: Store | Path | None = None) -> builtins.list[str]:
        return _native.list_tables(_native_store(store))

    @staticmethod
    def drop(name: str, *, store: Store | Path | None = None) -> bool:
        """Deletes a table, and says whether it existed."""
        return _native.drop_table(_native_store(store), name)

    def close(self) -> None:
        """Later calls, and `changes` that wait, raise `closed`."""
        if self._handle is not None:
            self._handle.close()
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _native(self) -> _native.Table:
        if self._handle is None:
            raise Error("closed", f"table {self.name!r} is closed")
        return self._handle

    @property
    def version(self) -> int:
        """Of the last commit. The first, which creates the table, is 1."""
        return self._native.version()

    def post(self, data: Data, *, idempotency_key: str | None = None, atomic: bool = False) -> Receipt:
        """Commits mappings, a frame or bytes: at most 64 MiB and 1,000,000 records.

        With an `idempotency_key`, a retry is a duplicate. A refused record gives a warning.
        With `atomic`, it raises `Refusal` instead, and no record is applied.
        """
        receipt = json.loads(self._native.post(native_data(data), idempotency_key, atomic))
        del receipt["summary"]["read"]
        summary, rejects = Summary(**receipt["summary"]), [reject_of(reject) for reject in receipt["rejects"]]
        told = [refusals_told(summary, "table.rejects()", first) for first in rejects[:1]]
        if atomic and rejects:
            raise self._refusal(next((reject for reject in rejects if reject.reason != "atomic"), rejects[0]))
        warn(told + receipt["warnings"])
        return Receipt(receipt["version"], receipt["duplicate"], summary, rejects)

    def _refusal(self, cause: Reject) -> Refusal:
        refusal = Refusal(cause.reason, f"nothing was applied, because of record {cause.line}: {cause.message}")
        if cause.row:
            *key, start, end = cause.row.values()
            bounds = [self._clock.read("a bound", time) for time in (start, end)]
            refusal.row = self._decoder.row_id((key or [""], *bounds))
        return refusal

    def ingest(self, data: Data) -> Summary:
        """Reads data of any size, in many commits. What the table has had of a file is skipped."""
        counts, warnings = self._native.ingest(native_data(data))
        summary = Summary(*counts)
        if summary.refused:
            warnings.append(f"{summary.refused} of {summary.read} records were refused, and are in table.rejects()")
        warn(warnings)
        return summary

    def advance(self, to: GivenTime, *, force: bool = False) -> int:
        """Raises the watermark, for good, and gives the new version. "end" makes every row final.

        A time past the wall clock gives a warning, unless `force` says that it is meant.
        """
        version, warning = self._native.advance(self._clock.read_watermark(to), force)
        warn([warning] if warning else [])
        return version

    def preview_advance(self, to: GivenTime) -> AdvancePreview:
        """What `advance` would do. It changes nothing."""
        version, rows, bounds, past_clock = self._native.preview_advance(self._clock.read_watermark(to))
        return AdvancePreview(version, rows, *bounds_of(self._clock, bounds), past_clock)

    def events(self, **selectors: Unpack[Selectors]) -> Iterator[StoredEvent]:
        """The events that count in the rows, in time order, by `key`, `from_`, `to`, `filter` and `id`."""
        events = self._native.events(native_selection(self._clock, **selectors))
        return (event_of(self._clock, plain) for page in iter(events.next_page, None) for plain in page)

    def id_history(self, id: GivenKey) -> builtins.list[IdRecord]:
        """Every record that named an id, refused ones too, and what became of each. It replays the log."""
        return [IdRecord(**exact_json(line)) for line in self._native.id_history(key_parts(id)).splitlines()]

    def retract(self, *, dry_run: bool = False, **selectors: Unpack[Selectors]) -> Retraction:
        """Retracts all that `events` would list, as one version, or raises and retracts none. It needs a selector."""
        selection = native_selection(self._clock, **selectors)
        if not dry_run:
            return Retraction(*self._native.retract(selection))
        events, plain, adjustments = self._native.preview_retraction(selection)
        outcome = self._decoder.outcome(plain)
        return Retraction(outcome.version, events, outcome.deltas, None if adjustments is None else Frame(adjustments))

    def erase(self, key: GivenKey, *, force: bool = False, dry_run: bool = False) -> Erasure:
        """Removes every record, row, adjustment and reject of a key, or of the keys that start with these parts.

        It reaches the table, its children and their archives. With `force`, it may change the rows of a child that has
        another key. Each table is replaced by a copy, and this object is then the new one.
        """
        parts = key_parts(key)
        if not parts:
            raise Error("usage", "give the parts of the key to erase")
        native, text = self._native.erase(parts, force, dry_run)
        self._attach(native)
        fields = json.loads(text)
        warn([f"the key may still be in {table}" for table in fields["unreached_tables"]])
        return Erasure(**fields | {"tables": [Erased(**erased) for erased in fields["tables"]]})

    def explain(
        self, *, key: GivenKey = (), at: GivenTime | None = None, start: GivenTime | None = None
    ) -> dict[str, Any]:
        """What `retide table explain --all --json` prints, of the rows that hold `at` or the row with that `start`."""
        times = [self._clock.read("a time", time) for time in (at, start) if time is not None]
        if len(times) != 1:
            raise Error("usage", "name the row with either at or start")
        return dict(exact_json(self._native.explain(key_parts(key), times[0], start is not None)))

    def verify(self, *, repair: bool = False) -> Verdict:
        """Recomputes the table from its log, and compares. With `repair`, it first rebuilds the rows and snapshots."""
        return Verdict(*self._native.verify(repair))

    def update_schedule(self, lines: Data) -> int:
        """Adds or replaces lines of the schedule, by key and `from`, and gives the version.

        Live events move to their new windows. If a final row would be altered, it raises and changes nothing.
        """
        return self._native.update_schedule(native_data(lines))

    def schedule(self) -> builtins.list[dict[str, str]]:
        """The lines of the schedule, by key and then by `from`."""
        return [json.loads(line) for line in self._native.schedule()]

    def catch_up(self) -> None:
        """Has the table read all that its parent has, and its children all that it has, as after a crash."""
        self._native.catch_up()

    def rebuild(
        self,
        *,
        keep_as: str,
        skip_advance: int | Sequence[int] = (),
        time: str | None = None,
        **options: Unpack[_RebuildOptions],
    ) -> None:
        """Replays the records under changed options, or without the advance of a version, and takes the table's place.

        An option that is given as None is unset. The old table stays as `keep_as`, and this object is now the new one.
        """
        native, warnings = self._native.rebuild(*_changes(skip_advance, time, options), keep_as)
        self._attach(native)
        warn(warnings)

    def preview_rebuild(
        self, *, skip_advance: int | Sequence[int] = (), time: str | None = None, **options: Unpack[_RebuildOptions]
    ) -> builtins.list[dict[str, Any]]:
        """The rows that `rebuild` would change, as `retide table rebuild --dry-run` prints them. It changes nothing."""
        lines, warnings = self._native.preview_rebuild(*_changes(skip_advance, time, options))
        warn(warnings)
        return [json.loads(line, parse_float=Decimal) for line in lines]

    def rows(
        self,
        *,
        key: GivenKey | None = None,
        from_: GivenTime | None = None,
        to: GivenTime | None = None,
        as_of: int | date | str | None = None,
        fill: bool = False,
        running: Duration | None = None,
        restated: bool = False,
    ) -> Frame:
        """The rows that end after `from_` and start before `to`, as of a version or a time by the wall clock.

        `fill` adds a row for each empty window, and `running` appends running totals, as in `window`.
        `restated` shows each final row with its adjustments applied.
        """
        options = job_of("", {"fill": fill, "running": running})
        shaping = (options["fill"], options.get("running"), restated)
        if isinstance(as_of, str) and as_of.isdecimal():
            as_of = int(as_of)
        if isinstance(as_of, date | str):
            as_of = self._native.version_at(_wall_time("as_of", as_of))
        start, end = [None if time is None else self._clock.read("a bound", time) for time in (from_, to)]
        parts = None if key is None else key_parts(key)
        return Frame(self._native.rows(parts, start, end, as_of and whole("as_of", as_of), shaping))

    def adjustments(
        self,
        *,
        key: GivenKey | None = None,
        from_: GivenTime | None = None,
        to: GivenTime | None = None,
        after: int = 0,
        through: int | None = None,
        net: bool = False,
        fill: bool = False,
    ) -> Frame:
        """What the versions after `after` have changed in the events of final rows, as `retide table adjustments`.

        `net` gives one line for each row over all those versions, which is the credit note.
        """
        start, end = [None if time is None else self._clock.read("a bound", time) for time in (from_, to)]
        versions = (whole("after", after), None if through is None else whole("through", through))
        parts = None if key is None else key_parts(key)
        return Frame(self._native.adjustments(parts, (start, end), versions, (net, fill)))

    def changes(self, *, after: int = 0, since: date | str | None = None, follow: bool = False) -> Iterator[Outcome]:
        """An outcome for every version after one, fit for a `View`. With `follow`, it waits for more.

        With `since` instead of `after`, it starts with what was committed at that time by the wall clock.
        """
        if since is not None:
            if after:
                raise Error("usage", "give either after or since")
            after = self._native.version_at(_wall_time("since", since) - 1)
        changes = self._native.changes(whole("after", after))
        return map(self._decoder.outcome, iter(lambda: changes.next(follow), None))

    def rejects(self, *, after: int = 0) -> builtins.list[Reject]:
        """What was refused after a version."""
        return [reject_of(json.loads(line)) for line in self._native.rejects(whole("after", after)).split("\n") if line]

    def status(self) -> dict[str, Any]:
        """What `retide table status` prints."""
        return dict(json.loads(self._native.status()))
