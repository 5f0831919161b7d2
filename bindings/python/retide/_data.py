"""What users give as data, in the three forms that the native half takes."""

import json
import numbers
import os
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


def _plain(value: object) -> object:
    match value:
        case date():
            return value.isoformat()
        case Decimal() | uuid.UUID():
            return str(value)
        case numbers.Integral():
            return int(value)
        case numbers.Real():
            return float(str(value))
        case Mapping():
            return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}; use text, numbers, datetimes or None")


def _as_ndjson(records: Iterable[object]) -> bytes:
    encode, lines = json.JSONEncoder(default=_plain, separators=(",", ":")).encode, []
    for number, record in enumerate(records, 1):
        try:
            if not isinstance(record, Mapping):
                raise TypeError(f"it is a {type(record).__name__}, not a mapping")
            lines.append(encode(record) + "\n")
        except (TypeError, ValueError, RecursionError) as cause:
            raise Error("usage", f"record {number} cannot be read: {cause}") from cause
    return "".join(lines).encode()


def native_data(data: Data) -> list[Path] | bytes | ArrowStream:
    if isinstance(data, str | os.PathLike):
        return [data]
    if isinstance(data, bytes | ArrowStream):
        return data
    if isinstance(data, Mapping) or not isinstance(data, Iterable) or hasattr(data, "read"):
        wanted = "a path, a frame with __arrow_c_stream__, a list of paths or of mappings, or bytes"
        raise Error("usage", f"the data is a {type(data).__name__}; it must be {wanted}")
    items = list(data)
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    return paths if paths and len(paths) == len(items) else _as_ndjson(items)
