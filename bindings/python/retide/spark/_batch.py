"""Batch jobs: one shuffle by id to settle corrections, and one by key to compute rows."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal, Unpack

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from retide import _native
from retide._errors import Error, in_keywords
from retide._job import JobOptions
from retide._results import reject_of
from retide.spark._inputs import Inputs, as_text

_NO_WATERMARK = "a DataFrame has no order, so there is no watermark; all records count, however late"
_REFUSED = dict.fromkeys(("max_delay", "lateness", "remember", "max_future", "trigger_count"), _NO_WATERMARK)
_REJECTS = pa.schema([(name, pa.string()) for name in ("reason", "message", "record")])

_Reject = tuple[str, str, str]


def _inputs(df: DataFrame, time: str, options: JobOptions) -> tuple[Inputs, DataFrame]:
    if df.isStreaming:
        raise Error("usage", "this DataFrame is a stream; use retide.spark.changes")
    inputs, selected = Inputs.of(df, time, options, _REFUSED)
    # A job that is wrong fails here, and not in every task.
    _compute(inputs, [])
    return inputs, selected


def _compute(inputs: Inputs, batches: Iterable[pa.RecordBatch]) -> tuple[pa.Table, list[_Reject]]:
    # Spark gives each task one core.
    frame, _, lines, _ = _native.window(json.dumps(inputs.job), inputs.named(batches), 1)
    refused = (reject_of(json.loads(line)) for line in lines.splitlines())
    return pa.table(frame), [(reject.reason, reject.message, reject.record) for reject in refused]


def _fail_on(refused: list[_Reject]) -> None:
    if refused:
        reason, message, record = refused[0]
        remedy = "retide.spark.rejects lists all such records, and on_reject='skip' leaves them out"
        raise Error(reason, f"{in_keywords(message)}, in {record}; {remedy}")


def _survivors(inputs: Inputs, selected: DataFrame, is_strict: bool) -> DataFrame:
    def settle(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        held = list(batches)
        numbers, refused = _native.survivors(json.dumps(inputs.job), inputs.named(held))
        _fail_on(refused if is_strict else [])
        if numbers:
            rows = pa.Array.from_buffers(pa.uint64(), len(numbers) // 8, [None, pa.py_buffer(numbers)])
            yield from pa.Table.from_batches(held).take(rows).to_batches(max_chunksize=65_536)

    by_id = selected.repartition(*as_text([inputs.column(inputs.job["id"])]))
    return by_id.mapInArrow(settle, selected.schema)


def window(
    df: DataFrame, *, time: str, on_reject: Literal["fail", "skip"] = "fail", **options: Unpack[JobOptions]
) -> DataFrame:
    """The rows of `retide.window`, in no order. Corrections need `revision`, and there is no watermark.

    A record that cannot be read fails the job, unless `on_reject` is "skip".
    """
    if on_reject not in ("fail", "skip"):
        raise Error("usage", f'on_reject is {on_reject!r}; it must be "fail" or "skip"')
    inputs, events = _inputs(df, time, options)
    schema = from_arrow_schema(_compute(inputs, [])[0].schema, prefer_timestamp_ntz=True)
    expected = to_arrow_schema(schema, timezone="UTC")

    def compute(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows, refused = _compute(inputs, batches)
        _fail_on(refused if on_reject == "fail" else [])
        yield from rows.cast(expected).to_batches()

    if "id" in inputs.job:
        events = _survivors(inputs, events, on_reject == "fail")
    keys = as_text(map(inputs.column, inputs.job["key"]))
    return (events.repartition(*keys) if keys else events.repartition(1)).mapInArrow(compute, schema)


def rejects(df: DataFrame, *, time: str, **options: Unpack[JobOptions]) -> DataFrame:
    """The records that `window` refuses: their `reason`, `message` and `record`. It needs no shuffle."""
    inputs, events = _inputs(df, time, options)

    def refuse(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if refused := _compute(inputs, [batch])[1]:
                yield pa.record_batch(list(zip(*refused, strict=True)), schema=_REJECTS)

    return events.mapInArrow(refuse, from_arrow_schema(_REJECTS))
