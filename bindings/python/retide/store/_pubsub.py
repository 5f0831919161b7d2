"""Channels, delivered to handlers."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from retide import _native
from retide._errors import Error, StoreError
from retide.store._link import Link, text

_LOG = logging.getLogger("retide")
# How long a publisher waits for its own store's handlers, in seconds. Delivery is at most once, so it may never come.
_ECHO_TIMEOUT = 2.0
_IS_IN_HANDLER = ContextVar("is_in_handler", default=False)


class _Listener:
    def __init__(
        self, link: Link, channel: str, subscription: _native.Subscription, handler: Callable[[str], object]
    ) -> None:
        self._link, self.channel, self._handler = link, channel, handler
        self.expected: list[tuple[bytes, asyncio.Future[None]]] = []
        self.handling: asyncio.Task[None] | None = None
        # Not in the task's frame, which a traceback would keep, and with it the subscription.
        self._subscription: _native.Subscription | None = subscription
        self.task = asyncio.create_task(self._listen())
        self.task.add_done_callback(self._ended)

    def _ended(self, _: object) -> None:
        self._subscription = None
        self._release(None)

    async def _listen(self) -> None:
        while self._subscription:
            try:
                message = await self._link.answer(self._subscription.receive())
            except Error:
                return _LOG.exception("the subscription to channel %r has ended", self.channel)
            if message is None:
                _LOG.warning("messages of channel %r may have been missed", self.channel)
            else:
                self._deliver(message)
            self._release(message)
            # A backlog is ready at once, and would keep every other task waiting.
            await asyncio.sleep(0)

    def _deliver(self, message: bytes) -> None:
        try:
            handled = self._handler(text(message))
        except Exception:
            return _LOG.exception("a handler of channel %r raised", self.channel)
        if inspect.isawaitable(handled):
            self.handling = asyncio.create_task(self._finish(self.handling, handled))

    async def _finish(self, earlier: "asyncio.Task[None] | None", handled: Awaitable[object]) -> None:
        """In order, but not in the listener's task: the handler may publish, and wait for the listener."""
        if earlier is not None:
            await asyncio.wait([earlier])
        _IS_IN_HANDLER.set(True)
        try:
            await handled
        except Exception:
            _LOG.exception("a handler of channel %r raised", self.channel)

    def _release(self, message: bytes | None) -> None:
        """Lets the first publisher of `message` go on, or all publishers."""
        waiting = [echo for sent, echo in self.expected if message in (sent, None) and not echo.done()]
        for echo in waiting if message is None else waiting[:1]:
            echo.set_result(None)


class PubSub:
    """Channels that deliver in order, at most once, to whoever is subscribed."""

    def __init__(self, link: Link) -> None:
        self._link, self._call = link, link.call
        self._listeners: list[_Listener] = []

    async def publish(self, channel: str, message: str) -> int:
        """Gives the number of subscribers known. This store's own handlers have been called when it returns."""
        loop = asyncio.get_running_loop()
        own = [each for each in self._listeners if each.channel == channel and not each.task.done()]
        sent = str.encode(message, errors="replace")
        echoes = [(each, (sent, loop.create_future())) for each in own if each.task.get_loop() is loop]
        for listener, echo in echoes:
            listener.expected.append(echo)
        try:
            known = await self._call(_native.Store.publish, channel, message)
            if echoes:
                await asyncio.wait([future for _, (_, future) in echoes], timeout=_ECHO_TIMEOUT)
        finally:
            for listener, echo in echoes:
                listener.expected.remove(echo)
        return max(known, len(own))

    async def subscribe(self, channel: str, handler: Callable[[str], object]) -> Callable[[], Awaitable[None]]:
        """Calls `handler` with each message from now on. It gives the function that unsubscribes.

        Unsubscribing, like closing the store, waits for a coroutine handler to finish the messages that it has.
        """
        if not callable(handler):
            raise StoreError("invalid", f"the handler is {handler!r}; it must be a function")
        listener = _Listener(self._link, channel, await self._call(_native.Store.subscribe, channel), handler)
        self._listeners.append(listener)
        return lambda: self._end(listener)

    async def _end(self, listener: _Listener) -> None:
        with contextlib.suppress(ValueError):
            self._listeners.remove(listener)
        if listener.task.cancel():
            await asyncio.wait([listener.task])
        # A handler that unsubscribes would wait for itself.
        if listener.handling and not listener.handling.done() and not _IS_IN_HANDLER.get():
            await asyncio.wait([listener.handling])

    async def _close(self) -> None:
        for listener in list(self._listeners):
            await self._end(listener)
