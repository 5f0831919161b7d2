"""Latest state."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from retide._errors import StoreError
from retide._native import Store as Native
from retide.store._link import Link

_ABSENT: Any = object()


@dataclass(frozen=True)
class Mark:
    kind: Literal["upsert", "terminal"]
    event_time: int | float


@dataclass(frozen=True)
class LatestRecord(Mark):
    value: Any
    reason: str | None
    operation_id: str | None
    received_at: int | float


@dataclass(frozen=True)
class LatestOutcome:
    status: Literal["applied", "refreshed", "replayed", "stale", "blocked-by-terminal"]
    accepted: bool
    changed: bool
    """Whether this call wrote the record. Hang side effects on it."""
    previous: Mark | None
    current: Mark


def _mark(plain: Any) -> Mark:
    return Mark(plain[0], json.loads(plain[1]))


class Latest:
    """A key holds its newest value, or its ending, whatever order the changes arrive in.

    A value lasts 5 minutes after it last changed, and an ending 7 days, unless `ttl_ms` says otherwise. 0 is for good.
    """

    def __init__(self, link: Link) -> None:
        self._call = link.call

    async def put(
        self,
        key: str,
        event_time: float,
        value: Any = _ABSENT,
        *,
        operation_id: str | None = None,
        ttl_ms: float | None = None,
    ) -> LatestOutcome:
        """The key is live as of `event_time`. The value is anything that JSON holds."""
        try:
            encoded = None if value is _ABSENT else json.dumps(value, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as cause:
            raise StoreError("codec", f"the value of {key!r} is not JSON: {cause}") from cause
        return await self._apply(
            key, event_time, False, value=encoded, reason=None, operation_id=operation_id, ttl_ms=ttl_ms
        )

    async def end(
        self,
        key: str,
        event_time: float,
        reason: str | None = None,
        *,
        operation_id: str | None = None,
        ttl_ms: float | None = None,
    ) -> LatestOutcome:
        """The key has ended as of `event_time`."""
        return await self._apply(
            key, event_time, True, value=None, reason=reason, operation_id=operation_id, ttl_ms=ttl_ms
        )

    async def _apply(self, key: str, event_time: float, is_terminal: bool, **more: object) -> LatestOutcome:
        given = {"key": key, "event_time": str(event_time), "is_terminal": is_terminal, **more}
        status, accepted, changed, previous, current = await self._call(Native.latest_apply, given)
        return LatestOutcome(status, accepted, changed, previous and _mark(previous), _mark(current))

    async def get(self, key: str) -> LatestRecord | None:
        if (plain := await self._call(Native.latest_get, key)) is None:
            return None
        kind, time, value, reason, operation_id, received_at = plain
        value = None if value is None else json.loads(value)
        return LatestRecord(kind, json.loads(time), value, reason, operation_id, json.loads(received_at))
