"""The handle that every port comes from."""

import os
from typing import Self

from retide._native import Store as Native
from retide.store._coordination import Counter, Kv, Queue, Registry
from retide.store._latest import Latest
from retide.store._link import Clock, Link
from retide.store._log import Topic
from retide.store._pubsub import PubSub


class Store:
    """A store: "memory:", the path of a SQLite file, postgres://, redis:// or rediss://.

    It connects at its first use, or on `async with`. Memory and SQLite go by `clock`, and servers by their own.
    """

    def __init__(self, url: str | os.PathLike[str], *, clock: Clock | None = None) -> None:
        self._link = Link(os.fspath(url), clock)
        self.kv = Kv(self._link)
        self.counter = Counter(self._link)
        self.queue = Queue(self._link)
        self.registry = Registry(self._link)
        self.pubsub = PubSub(self._link)
        self.latest = Latest(self._link)

    def topic(self, name: str) -> Topic:
        return Topic(self._link, name)

    async def topics(self) -> list[str]:
        return await self._link.call(Native.topics)

    async def close(self) -> None:
        """Ends its subscriptions and followers, and lets go of its connections."""
        await self.pubsub._close()
        self._link.close()

    async def __aenter__(self) -> Self:
        await self._link.call(Native.open)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
