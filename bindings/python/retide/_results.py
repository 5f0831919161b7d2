"""What a job gives back."""

import importlib
import json
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from retide import _native
from retide._errors import Error, RetideWarning, in_keywords


@dataclass(frozen=True)
class Summary:
    """What became of every record. The counts add up to `read`."""

    applied: int
    unchanged: int
    stale: int
    filtered: int
    late: int
    future: int
    invalid: int

    @property
    def refused(self) -> int:
        return self.late + self.future + self.invalid

    @property
    def read(self) -> int:
        return self.applied + self.unchanged + self.stale + self.filtered + self.refused


@dataclass(frozen=True)
class Reject:
    """A record that was refused."""

    input: str
    """The file or post that it came in, or "data"."""
    line: int
    """Its line, or its row in a frame, from 1."""
    reason: str
    """A stable code, such as "final" or "bad-time"."""
    message: str
    record: str
    """As it was written. Of a frame's row, the fields that were read, as JSON."""
    row: dict[str, str | int] | None = None
    """The key columns and bounds of the final row that it would have touched."""
    version: int | None = None
    """In a table, the commit that refused it."""


def reject_of(fields: dict[str, Any]) -> Reject:
    return replace(Reject(**fields), message=in_keywords(fields["message"]))


def refusals_told(summary: Summary, kept_in: str, first: Reject) -> str:
    how_many = f"{summary.refused} of {summary.read} records were refused, and are in {kept_in}"
    return f"{how_many}; the first is {first.input}:{first.line}: {first.message} ({first.reason})"


def warn(messages: Iterable[str]) -> None:
    """For a public function to call directly, so that the warning points at its caller."""
    for message in messages:
        warnings.warn(in_keywords(message), RetideWarning, stacklevel=3)


def _module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as cause:
        raise Error("unsupported", f"this needs {name}; pip install {name}") from cause


class Frame:
    """Rows in memory, with the Arrow stream interface. PyArrow, Polars, pandas and DuckDB read it as it is."""

    def __init__(self, native: _native.Frame) -> None:
        self._native = native

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return self._native.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<retide.{type(self).__name__}: {len(self)} rows of {', '.join(self.columns)}>"

    @property
    def columns(self) -> list[str]:
        return self._native.columns()

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`."""
        return _module("pyarrow").table(self)

    def to_polars(self) -> Any:
        """A `polars.DataFrame`."""
        return _module("polars").DataFrame(self)

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`. It needs PyArrow too."""
        _module("pandas")
        return self.to_arrow().to_pandas(integer_object_nulls=True)


class Result(Frame):
    """The rows of a job, with what became of its records."""

    def __init__(self, native: _native.Frame, summary: Summary, rejects: bytes) -> None:
        super().__init__(native)
        self.summary = summary
        self._rejects = rejects

    @cached_property
    def rejects(self) -> list[Reject]:
        """Every record that was refused, in order."""
        return [reject_of(json.loads(line)) for line in self._rejects.splitlines()]
