"""A job's options, which are the flags of `retide window`."""

import difflib
import json
from collections.abc import Collection, Mapping, Sequence, Set
from datetime import date, timedelta, timezone, tzinfo
from numbers import Integral
from typing import Any, Literal, TypedDict, cast, get_args, get_origin

from retide import _native
from retide._data import Data, native_data
from retide._errors import Error

Duration = str | int | timedelta
"""Text such as "30m", a timedelta, or a number of ticks."""


class WindowOptions(TypedDict, total=False):
    tumbling: Duration | None
    sliding: Duration | None
    slide: Duration | None
    session: Duration | None
    cut: Duration | None
    offset: Duration | None
    timezone: str | tzinfo | None
    anchor: str | date | None
    lateness: Duration | None
    remember: Duration | None
    trigger_count: int | None
    members: bool
    per: Duration | None
    hold: Duration | None


class JobOptions(WindowOptions, total=False):
    key: str | Sequence[str] | None
    agg: str | Sequence[str] | None
    where: str | Sequence[str] | None
    filter: str | Sequence[str] | None
    field: str | Sequence[str] | Mapping[str, str] | None
    id: str | Sequence[str] | None
    op: str | None
    revision: str | None
    max_delay: Duration | None
    max_jump: Duration | None
    max_future: Duration | None
    quiet_after: Duration | None
    source: str | None
    idle: Duration | None
    emit: Literal["final", "changes", "triggered"] | None
    input_format: Literal["csv", "tsv", "ndjson", "json", "parquet", "debezium", "access-log", "xlsx"] | None
    time_unit: Literal["s", "ms", "us", "ns"] | None
    time_format: str | None
    decimal: Literal["point", "comma"] | None
    separator: str | None
    input_timezone: str | tzinfo | None
    encoding: str | None
    missing: str | Sequence[str] | None
    records: str | None
    sheet: str | None
    schedule: Data | None
    fill: bool
    running: Duration | None
    from_: str | int | date | None
    to: str | int | date | None


Job = dict[str, Any]
"""As JSON holds it."""


_LISTS = ("key", "agg", "where", "filter", "field", "id", "missing")
_ZONES = ("timezone", "input_timezone")
_FLAGS = ("members", "fill")
_BOUNDS = ("from_", "to")
_EXPECTED = dict.fromkeys(_LISTS, "text, or a list of texts") | {
    **dict.fromkeys(_FLAGS, "True or False"),
    **dict.fromkeys(_BOUNDS, "text, a date, a datetime or a number of ticks"),
    "field": "text, a list of texts, or a mapping from names to expressions",
    "trigger_count": "a whole number",
    "timezone": "text or a tzinfo",
    "input_timezone": "text or a tzinfo",
    "anchor": "text or a date",
}


def whole(name: str, value: int) -> int:
    if not 0 <= value < 2**63:
        raise Error("usage", f"{name} is {value}; it must be from 0 to 2**63 - 1")
    return value


def _spelled(name: str, value: object) -> object:
    kind = JobOptions.__annotations__.get(name, str)
    is_duration = kind == Duration | None
    choices = [choice for part in get_args(kind) if get_origin(part) is Literal for choice in get_args(part)]
    match value:
        case str() if name in ("key", "agg", "missing"):
            return value.split(",")
        case str() if name in ("where", "filter", "field"):
            return [value]
        case str() if choices and value not in choices:
            raise Error("usage", f"{name} is {value!r}; it must be one of {', '.join(choices)}")
        case str() if name not in (*_FLAGS, "trigger_count"):
            return value
        case bool() if name in _FLAGS:
            return value
        case Integral() if not isinstance(value, bool) and (is_duration or name in _BOUNDS):
            return str(value)
        case Integral() if not isinstance(value, bool) and name == "trigger_count":
            return whole(name, int(value))
        case timedelta() if is_duration:
            return f"{value // timedelta(microseconds=1)}us"
        case date() if name in ("anchor", *_BOUNDS):
            return value.isoformat()
        case timezone() if name in _ZONES:
            return str(timezone(value.utcoffset(None))).removeprefix("UTC") or "UTC"
        case tzinfo() if name in _ZONES:
            return str(value)
        case Mapping() if name == "field":
            if all(isinstance(key, str) and "=" not in key and isinstance(text, str) for key, text in value.items()):
                return [f"{key}={text}" for key, text in value.items()]
        case Collection() if (
            name in _LISTS and not isinstance(value, Set) and all(isinstance(part, str) for part in value)
        ):
            return ",".join(value) if name == "id" else list(value)
    expected = (
        'text such as "30m", a timedelta, or a whole number of ticks' if is_duration else _EXPECTED.get(name, "text")
    )
    raise Error("usage", f"{name} is {value!r}; it must be {expected}")


def job_of(time: str, options: Mapping[str, object], known: type = JobOptions) -> Job:
    for name in options.keys() - known.__annotations__.keys():
        nearest = difflib.get_close_matches(name, known.__annotations__, n=1)
        raise Error("usage", f"there is no option {name!r}" + "".join(f"; did you mean {near}?" for near in nearest))
    given = {name: value for name, value in {"time": time, **options}.items() if value is not None}
    schedule = given.pop("schedule", None)
    # `from` is a keyword, so its option has an underscore.
    job = {name.removesuffix("_"): _spelled(name, value) for name, value in given.items()}
    if schedule is not None:
        job["schedule"] = _native.schedule_of_job(json.dumps(job), native_data(cast(Data, schedule)))
    return job
