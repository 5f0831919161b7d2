"""What users give as data, in the three forms that the native half takes."""

import enum
import importlib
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
            return _with_plain_floats(float(str(value)))
        case _ if getattr(value, "dtype", None) == "bool":
            return bool(value)
    raise TypeError(f"it holds a {type(value).__name__}; use text, numbers, datetimes or None")


def _with_plain_floats(value: object) -> object:
    """Floats as in a pandas frame: NaN is missing, and 1.0 is the same id or key as 1."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {name: _with_plain_floats(inner) for name, inner in value.items()}
    return [_with_plain_floats(inner) for inner in value] if isinstance(value, list | tuple) else value


def _as_ndjson(records: Iterable[object]) -> bytes:
    encode, lines = json.JSONEncoder(default=_plain, separators=(",", ":"), allow_nan=False).encode, []
    for number, record in enumerate(records, 1):
        try:
            if not isinstance(record, Mapping):
                raise TypeError(f"it is a {type(record).__name__}, not a mapping")
            lines.append(encode(_with_plain_floats(record)) + "\n")
        except (TypeError, ValueError, RecursionError) as cause:
            raise Error("usage", f"record {number} cannot be read: {cause}") from cause
    return _MARKED_DIGITS.sub(r"\1", "".join(lines)).encode()


def _without_null(polars: Any, kind: Any) -> Any:
    if isinstance(kind, polars.Struct):
        return polars.Struct({field.name: _without_null(polars, field.dtype) for field in kind.fields})
    if isinstance(kind, polars.List):
        return polars.List(_without_null(polars, kind.inner))
    return polars.String if kind == polars.Null else kind


def _pandas_as_arrow(frame: Any) -> Any:
    """What pandas 2.2 and later do themselves, when they are asked for an Arrow stream."""
    try:
        table = importlib.import_module("pyarrow").Table.from_pandas(frame)
    except ImportError as cause:
        raise Error("unsupported", "a pandas frame needs pyarrow; pip install pyarrow") from cause
    except (TypeError, ValueError, NotImplementedError) as cause:
        raise Error("read", f"cannot read the data: {cause}; select just the columns that the job needs") from cause
    if not isinstance(table, ArrowStream):
        raise Error("unsupported", "a pandas frame needs pyarrow 14 or later; pip install --upgrade pyarrow")
    return table


def native_data(data: Data) -> list[Path] | bytes | ArrowStream:
    if isinstance(data, str | os.PathLike):
        return [data]
    if type(data).__name__ in ("LazyFrame", "Series"):
        remedy = "collect" if type(data).__name__ == "LazyFrame" else "to_frame"
        raise Error("usage", f"the data is a {type(data).__name__}; call its {remedy}() first")
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.DataFrame):
        # Polars exports its Null type in a layout that Arrow's Rust reader refuses.
        data = data.cast({name: _without_null(polars, kind) for name, kind in data.schema.items()})
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        data = data if hasattr(data, "__arrow_c_stream__") else _pandas_as_arrow(data)
    if isinstance(data, bytes | ArrowStream):
        return data
    # Any other frame iterates over the names of its columns, which must not be taken for paths.
    is_frame = hasattr(data, "columns") and hasattr(data, "dtypes")
    if is_frame or isinstance(data, Mapping) or not isinstance(data, Iterable) or hasattr(data, "read"):
        wanted = "a path, a frame with __arrow_c_stream__, a list of paths or of mappings, or bytes"
        raise Error("usage", f"the data is a {type(data).__name__}; it must be {wanted}")
    items = list(data)
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    return paths if paths and len(paths) == len(items) else _as_ndjson(items)
