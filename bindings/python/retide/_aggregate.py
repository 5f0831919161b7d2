"""Aggregates that are written in Python."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol, TypeVar

from retide._times import Time

State = TypeVar("State")


@dataclass(frozen=True)
class Sample:
    """One event, as an aggregate sees it."""

    value: Decimal | str
    time: Time
    id: str
    arrival: int
    """Breaks ties between events without ids. Otherwise 0."""


class Aggregate(Protocol[State]):
    """An aggregate of your own. It needs no inverse: after a correction, the engine merges cached states anew.

    Events are added and merged in any order and grouping, so the result must depend on neither.
    `add` and `merge` give the new state, which may be `state` changed in place. Nothing may change `other`.
    """

    def empty(self) -> State: ...

    def add(self, state: State, sample: Sample, /) -> State:
        """It is not called for an event whose field is missing."""

    def merge(self, state: State, other: State, /) -> State: ...

    def finish(self, state: State, /) -> Decimal | float | str | None: ...


@dataclass(frozen=True)
class CustomAgg:
    """An item for an engine's `agg`. Its column is NAME_FIELD, and snapshots know it by its name."""

    name: str
    field: str
    aggregate: Aggregate[Any]


class Adapter:
    """What the native half calls."""

    def __init__(self, aggregate: Aggregate[Any], time_of: Callable[[int], Time]) -> None:
        self._aggregate, self._time_of = aggregate, time_of
        self.empty, self.finish = aggregate.empty, aggregate.finish

    def add(self, state: object, value: Decimal | str, time: int, id: str, arrival: int) -> object:
        return _kept("add", state, self._aggregate.add(state, Sample(value, self._time_of(time), id, arrival)))

    def merge(self, state: object, other: object) -> object:
        merged = _kept("merge", state, self._aggregate.merge(state, other))
        # `other` is a cached state, which a later `add` must not change.
        return copy.deepcopy(merged) if merged is other else merged


def _kept(method: str, before: object, after: object) -> object:
    if after is None and before is not None:
        raise TypeError(f"{method} returned None; it must return the new state")
    return after
