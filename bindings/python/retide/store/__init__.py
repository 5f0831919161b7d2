"""Latest state, an event log and coordination, for asyncio, on memory, SQLite, PostgreSQL or Redis.

`kv`, `counter`, `queue`, `registry` and `pubsub` have the methods of `demystify-platform-state` 0.2.0.
"""

from retide.store._coordination import Counter, Kv, LeaseEntry, Queue, QueueItem, QueueItemInput, Registry, Reservation
from retide.store._latest import Latest, LatestOutcome, LatestRecord, Mark
from retide.store._link import Clock, ManualClock
from retide.store._log import Entry, Topic
from retide.store._pubsub import PubSub
from retide.store._store import Store

__all__ = [
    "Clock",
    "Counter",
    "Entry",
    "Kv",
    "Latest",
    "LatestOutcome",
    "LatestRecord",
    "LeaseEntry",
    "ManualClock",
    "Mark",
    "PubSub",
    "Queue",
    "QueueItem",
    "QueueItemInput",
    "Registry",
    "Reservation",
    "Store",
    "Topic",
]
