"""Values, counters, queues and leases."""

import builtins
import json
import math
from dataclasses import dataclass, field

from retide._errors import StoreError
from retide._native import Store as Native
from retide.store._link import Link, text


class Kv:
    """Text by key, which may expire."""

    def __init__(self, link: Link) -> None:
        self._call = link.call

    async def get(self, key: str) -> str | None:
        value = await self._call(Native.kv_get, key)
        return None if value is None else text(value)

    async def set(self, key: str, value: str, ttl_ms: float | None = None) -> None:
        """With no TTL the value stays for good, whatever TTL it had."""
        if ttl_ms is not None and ttl_ms <= 0:
            return await self.delete(key)
        await self._call(Native.kv_set, key, value, ttl_ms)

    async def delete(self, key: str) -> None:
        await self._call(Native.kv_delete, key)

    async def ttl(self, key: str) -> float | None:
        """The milliseconds left. None if the value is absent, or never expires."""
        return await self._call(Native.kv_ttl, key)


@dataclass
class Reservation:
    """An amount that is held on a counter. Any process may settle it."""

    id: str
    key: str
    amount: int


class Counter:
    """Counters, which start at 0. Reserve an estimate against a budget, then settle it with what was spent."""

    def __init__(self, link: Link) -> None:
        self._call = link.call

    async def get(self, key: str) -> int:
        return await self._call(Native.counter_get, key)

    async def incrby(self, key: str, delta: int) -> int:
        return await self._call(Native.counter_incrby, key, delta)

    async def reserve(self, key: str, amount: int, limit: int, *, ttl_ms: float | None = None) -> Reservation | None:
        """Adds `amount` if the total then is at most `limit`. With a TTL, it comes back unless settled in time."""
        id = await self._call(Native.counter_reserve, key, amount, limit, ttl_ms)
        return None if id is None else Reservation(str(id), key, amount)

    async def reconcile(self, reservation: Reservation, actual: int) -> int:
        """Replaces the amount with the actual one, once, however often it is called. It gives the total."""
        if not reservation.id.isdecimal():
            return await self.get(reservation.key)
        return await self._call(
            Native.counter_reconcile, reservation.key, int(reservation.id), reservation.amount, actual
        )

    async def release(self, reservation: Reservation) -> int:
        return await self.reconcile(reservation, 0)


@dataclass
class QueueItemInput:
    id: str
    payload: str


@dataclass
class QueueItem:
    id: str
    payload: str
    priority: int
    ts: float


def _item(stored: tuple[bytes, int, int]) -> QueueItem:
    payload, priority, ts = stored
    try:
        match json.loads(payload):
            case {"retide": 1, "id": str(id), "payload": str(content), "ts": exact}:
                return QueueItem(id, content, priority, ts if exact is None else exact)
    except (ValueError, RecursionError):
        pass
    # It came from another language. It has left the queue, so raising would lose it.
    return QueueItem("", payload.decode(errors="surrogateescape"), priority, ts)


class Queue:
    """Queues in order of priority, highest first; then of `ts`, in whole units; then of arrival."""

    def __init__(self, link: Link) -> None:
        self._call = link.call

    async def enqueue(self, queue: str, item: QueueItemInput, priority: int, ts: float | None = None) -> None:
        """`ts` defaults to the store's clock, in milliseconds."""
        if not (isinstance(item.id, str) and isinstance(item.payload, str) and math.isfinite(ts or 0)):
            raise StoreError("invalid", "an item's id and payload must be text, and its ts a finite number")
        stored = json.dumps({"retide": 1, "id": item.id, "payload": item.payload, "ts": ts}, separators=(",", ":"))
        await self._call(Native.queue_enqueue, queue, stored, priority, None if ts is None else math.floor(ts))

    async def drain(self, queue: str, max: int) -> list[QueueItem]:
        """Removes the first items and gives them. No other caller gets them, even if this call is cancelled."""
        return [_item(stored) for stored in await self._call(Native.queue_drain, queue, builtins.max(max, 0))]

    async def peek(self, queue: str) -> QueueItem | None:
        stored = await self._call(Native.queue_peek, queue)
        return None if stored is None else _item(stored)

    async def depth(self, queue: str) -> int:
        return await self._call(Native.queue_depth, queue)


@dataclass
class LeaseEntry:
    id: str
    value: str
    expiresAt: float
    token: int = field(default=0, compare=False)
    """The fencing token, which is higher than that of any lease granted before."""


def _lease(stored: tuple[str, bytes, int, int]) -> LeaseEntry:
    id, value, expires_at, token = stored
    return LeaseEntry(id, text(value), expires_at, token)


class Registry:
    """Leases: entries that last only while their holders renew them."""

    def __init__(self, link: Link) -> None:
        self._call, self._now = link.call, link.now

    async def register(self, id: str, value: str, ttl_ms: float) -> LeaseEntry:
        """Takes the lease, from whoever holds it."""
        if ttl_ms <= 0:
            await self.evict(id)
            return LeaseEntry(id, value, self._now() + ttl_ms)
        return _lease(await self._call(Native.lease_register, id, value, ttl_ms))

    async def acquire(self, id: str, value: str, ttl_ms: float) -> LeaseEntry | None:
        """Takes the lease, unless somebody holds it."""
        stored = await self._call(Native.lease_acquire, id, value, ttl_ms)
        return None if stored is None else _lease(stored)

    async def renew(self, id: str, ttl_ms: float, *, token: int | None = None) -> bool:
        """It never revives a lease. With a `token` it renews only that grant, and not a later holder's."""
        if ttl_ms <= 0:
            return await self._call(Native.lease_evict, id, token)
        return await self._call(Native.lease_renew, id, token, ttl_ms)

    async def get(self, id: str) -> LeaseEntry | None:
        stored = await self._call(Native.lease_get, id)
        return None if stored is None else _lease(stored)

    async def evict(self, id: str, *, token: int | None = None) -> None:
        await self._call(Native.lease_evict, id, token)

    async def list(self) -> builtins.list[LeaseEntry]:
        """The live leases, by id."""
        return [_lease(stored) for stored in await self._call(Native.lease_list)]
