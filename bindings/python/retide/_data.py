"""What users give as data, in the three forms that the native half takes."""

import enum
import json
import math
import numbers
import os
import re
import sys
import uuid
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any, Protocol, runtime_checkable

from retide._errors import Error


@runtime_checkable
class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Path = str | os.PathLike[str]
Data = Path | Iterable[Path] | ArrowStream | Iterable[Mapping[str, object]] | bytes


# `json` cannot write a number from its digits, so a Decimal passes through it as text with this mark.
_DIGITS = uuid.uuid4().hex
_MARKED_DIGITS = re.compile(f'"{_DIGITS}([^"]*)"')


def _plain(value: object) -> object:
    match value:
        case _ if type(value).__name__ in ("NAType", "NaTType"):
            return None
        case date():
            return value.isoformat()
        case Decimal() if value.is_finite():
            return f"{_DIGITS}{value}"
        case Decimal() | uuid.UUID():
            return str(value)
        case enum.Enum():
            return value.value
        case numbers.Integral():
            return int(value)
        case numbers.Real():
            return _finite(float(str(value)))
        case Mapping():
            return _finite(value)
        case _ if getattr(value, "dtype", None) == "bool":
            return bool(value)
    raise TypeError(f"it holds a {type(value).__name__}; use text, numbers, datetimes or None")


def _finite(value: object) -> object:
    """JSON has no NaN. As text, it refuses its record only if the job reads it as a number."""
    match value:
        case float() if not math.isfinite(value):
            return str(Decimal(value))
        case Mapping():
            return {name: _finite(inner) for name, inner in value.items()}
        case list() | tuple():
            return [_finite(inner) for inner in value]
    return value


def _as_ndjson(records: Iterable[object]) -> bytes:
    encode, lines = json.JSONEncoder(default=_plain, separators=(",", ":"), allow_nan=False).encode, []
    for number, record in enumerate(records, 1):
        try:
            if not isinstance(record, Mapping):
                raise TypeError(f"it is a {type(record).__name__}, not a mapping")
            try:
                lines.append(encode(record) + "\n")
            except ValueError:
                lines.append(encode(_finite(record)) + "\n")
        except (TypeError, ValueError, RecursionError) as cause:
            raise Error("usage", f"record {number} cannot be read: {cause}") from cause
    return _MARKED_DIGITS.sub(r"\1", "".join(lines)).encode()


def native_data(data: Data) -> list[Path] | bytes | ArrowStream:
    if isinstance(data, str | os.PathLike):
        return [data]
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.DataFrame):
        # Polars exports a column of its Null type in a layout that Arrow's Rust reader refuses.
        data = data.with_columns(polars.col(polars.Null).cast(polars.String))
    if isinstance(data, bytes | ArrowStream):
        return data
    if isinstance(data, Mapping) or not isinstance(data, Iterable) or hasattr(data, "read"):
        wanted = "a path, a frame with __arrow_c_stream__, a list of paths or of mappings, or bytes"
        raise Error("usage", f"the data is a {type(data).__name__}; it must be {wanted}")
    items = list(data)
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    return paths if paths and len(paths) == len(items) else _as_ndjson(items)
