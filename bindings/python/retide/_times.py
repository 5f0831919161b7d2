"""Times as users write them, and as the engine counts them."""

import numbers
from datetime import UTC, date, datetime, timedelta, timezone
from typing import Literal

from retide import _native
from retide._errors import Error

Time = datetime | int
"""An aware datetime, or ticks where the window has no unit."""
Watermark = Time | Literal["end"] | None
GivenTime = datetime | date | str | int

_END = 2**63 - 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def ticks(time: Time) -> int:
    return (time - _EPOCH) // _MICROSECOND if isinstance(time, datetime) else time


def watermark_ticks(watermark: Watermark) -> int | None:
    return None if watermark is None else _END if watermark == "end" else ticks(watermark)


class Clock:
    """A job's kind of time. The default is timestamps in UTC."""

    def __init__(self, native: _native.Clock | None = None) -> None:
        self._native = native or _native.Clock()

    def read(self, name: str, time: GivenTime) -> int:
        if not isinstance(time, date | str | numbers.Integral | float):
            raise Error("usage", f"{name} is {time!r}; it must be a datetime, text or a number")
        if not isinstance(time, date | str) and self._native.offset_at(0) is not None:
            raise Error("usage", f"{name} is {time!r}, which has no unit; it must be a datetime, or text")
        return self._native.parse(name, time.isoformat() if isinstance(time, date) else str(time))

    def read_watermark(self, to: GivenTime) -> int:
        return _END if to == "end" else self.read("the watermark", to)

    def time(self, ticks: int) -> Time:
        offset = self._native.offset_at(ticks)
        if offset is None:
            return ticks
        # Python compares two datetimes of one named zone by their clocks, which a change of offset would confuse.
        try:
            return (_EPOCH + ticks * _MICROSECOND).astimezone(timezone(offset * _MICROSECOND))
        except OverflowError:
            raise Error("overflow", "a window reaches outside the years 1 to 9999, which a datetime holds") from None

    def watermark(self, ticks: int | None) -> Watermark:
        return None if ticks is None else "end" if ticks == _END else self.time(ticks)
