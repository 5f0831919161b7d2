"""What the ports share: the native store, its clock, and the way to wait for it."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from retide import _native
from retide._errors import StoreError

T = TypeVar("T")


class Clock(Protocol):
    def now(self) -> float:
        """Milliseconds since 1970."""


class ManualClock:
    """A clock that a test moves by hand."""

    def __init__(self, start: float = 0.0) -> None:
        self._now = start

    def now(self) -> float:
        return self._now

    def set(self, ms: float) -> None:
        self._now = ms

    def advance(self, ms: float) -> float:
        self.set(self._now + ms)
        return self._now


class Link:
    def __init__(self, url: str, clock: Clock | None) -> None:
        self._native, self._clock = _native.Store(url, clock is not None), clock

    def __call__(self) -> _native.Store:
        """The native store, with its clock set."""
        if self._clock is not None:
            self._native.set_now(math.floor(self._clock.now()))
        return self._native

    def now(self) -> float:
        return time.time() * 1000 if self._clock is None else self._clock.now()

    async def call(self, method: Callable[..., "_native.Call[T]"], *arguments: object) -> T:
        try:
            call = method(self(), *arguments)
        except (OverflowError, UnicodeEncodeError) as cause:
            raise StoreError("invalid", f"an argument is out of range, or is not text: {cause}") from cause
        return await answer(call)


async def answer(call: "_native.Call[T]") -> T:
    if (answered := call.poll(None)) is not None:
        return answered[0]
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    try:
        while (answered := call.poll(lambda: loop.call_soon_threadsafe(woken.set))) is None:
            await woken.wait()
            woken.clear()
        return answered[0]
    finally:
        call.cancel()


def text(stored: bytes) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError as cause:
        raise StoreError("codec", "the stored value is not UTF-8, so another program wrote it") from cause
