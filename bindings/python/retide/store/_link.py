"""What the ports share: the native store, its clock, and the way to wait for it."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from retide import _native
from retide._errors import StoreError

T = TypeVar("T")
# Calls in memory are answered at once, so a loop of them would keep every other task waiting.
_CALLS_PER_TURN = 256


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
        self._wakers: set[Callable[[], object]] = set()
        self._is_closed, self._calls = False, 0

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
        return await self.answer(call)

    async def answer(self, call: "_native.Call[T]", *, ends_on_close: bool = False) -> T:
        """A call does nothing until it is polled."""
        self._calls += 1
        if self._calls % _CALLS_PER_TURN == 0:
            await asyncio.sleep(0)
        if (answered := call.poll(None)) is not None:
            return answered[0]
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(woken.set)

        self._wakers.add(wake)
        try:
            while (answered := call.poll(wake)) is None:
                if ends_on_close and self._is_closed:
                    raise StoreError("closed", "the store is closed")
                await woken.wait()
                woken.clear()
            return answered[0]
        finally:
            self._wakers.remove(wake)
            call.cancel()

    def close(self) -> None:
        self._is_closed = True
        for wake in list(self._wakers):
            with contextlib.suppress(RuntimeError):  # Its event loop is closed.
                wake()
        self._native.close()


def text(stored: bytes) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError as cause:
        raise StoreError("codec", "the stored value is not UTF-8, so another program wrote it") from cause
