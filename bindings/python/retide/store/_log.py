"""The event log."""

import math
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from retide import _native
from retide._errors import StoreError
from retide._native import Store as Native
from retide.store._link import Link


@dataclass(frozen=True)
class Entry:
    seq: int
    created_at: int
    """Milliseconds since 1970, by the store's clock. It never decreases."""
    payload: bytes


class _Follower:
    """Not a generator, which a cancelled wait would end."""

    def __init__(self, link: Link, name: str, after: int) -> None:
        self._link, self._name, self._after = link, name, after
        self._native: _native.Follower | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry:
        if self._native is None:
            started = await self._link.call(Native.topic_follow, self._name, self._after)
            self._native = self._native or started
        return Entry(*await self._link.answer(self._native.next(), ends_on_close=True))


class Topic:
    """Entries with the seqs 1, 2, 3. A cursor is the last seq read. The first append creates the topic."""

    def __init__(self, link: Link, name: str) -> None:
        self.name = name
        self._link, self._call = link, link.call

    async def append(self, entries: Iterable[bytes | str], *, after: int | None = None) -> int:
        """Appends all or none, and gives the last seq. It raises `conflict` unless the last seq so far is `after`."""
        given = list(entries)
        if isinstance(entries, str | bytes | Mapping) or not all(isinstance(entry, str | bytes) for entry in given):
            raise StoreError("invalid", "append takes a list of entries, each bytes or text")

        def append(store: Native) -> "_native.Call[int]":
            payloads = [entry.encode() if isinstance(entry, str) else entry for entry in given]
            return store.topic_append(self.name, payloads, after)

        return await self._call(append)

    async def read(self, after: int, limit: int) -> list[Entry]:
        """The first entries after a cursor. It raises `trimmed` if some are gone."""
        return [Entry(*plain) for plain in await self._call(Native.topic_read, self.name, after, limit)]

    async def since(self, time: float, limit: int) -> list[Entry]:
        """The first entries created at `time` or later."""
        return await self.between(time, 2**63 - 1, limit)

    async def between(self, since: float, until: float, limit: int) -> list[Entry]:
        """The first entries created between two times, both included."""
        found = await self._call(Native.topic_between, self.name, math.ceil(since), math.floor(until), limit)
        return [Entry(*plain) for plain in found]

    def follow(self, after: int = 0) -> AsyncIterator[Entry]:
        """Every entry after a cursor, once and in order, for ever. After a cancelled wait or an outage, it goes on."""
        return _Follower(self._link, self.name, after)

    async def last_seq(self) -> int:
        return await self._call(Native.topic_last_seq, self.name)

    async def trim(self, *, keep: int | None = None, older_than_ms: float | None = None) -> int:
        """Deletes old entries, and gives the last seq that is gone."""
        return await self._call(Native.topic_trim, self.name, keep, older_than_ms)

    async def archive(
        self, to: str | os.PathLike[str], *, keep: int | None = None, older_than_ms: float | None = None
    ) -> int:
        """Moves old entries to a directory or an s3:// URL, where they can still be read. It gives the last there."""
        return await self._call(Native.topic_archive, self.name, os.fspath(to), keep, older_than_ms)

    async def drop(self) -> bool:
        """Deletes the topic and its cursors, and says whether it existed."""
        return await self._call(Native.topic_drop, self.name)

    async def save_cursor(self, name: str, seq: int) -> None:
        await self._call(Native.topic_save_cursor, self.name, name, seq)

    async def cursor(self, name: str) -> int:
        """The cursor saved under a name, or 0."""
        return await self._call(Native.topic_cursor, self.name, name)
