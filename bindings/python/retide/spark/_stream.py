"""Structured Streaming: a stateful operator whose output is the changelog."""

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout

from retide._errors import Error
from retide._job import JobOptions
from retide.spark import _transit
from retide.spark._bucket import STATE_SCHEMA, Bucket
from retide.spark._inputs import Inputs, as_text

_SCOPED_ID = "key hash and id"
_HASH_DIGITS = 16

_REFUSED = dict.fromkeys(("fill", "running", "from", "to"), "it shapes rows, and a stream gives changes")


def _leaves(table: pa.Table) -> list[pa.ChunkedArray]:
    """Its columns, with each struct as whether it is there, and then its fields."""
    leaves = []
    for column in table.columns:
        leaves += [pc.is_valid(column), *column.flatten()] if pa.types.is_struct(column.type) else [column]
    return leaves


def _rebuilt(schema: pa.Schema, has_members: bool) -> list[Column]:
    """The columns of `schema`, from those of `_leaves`."""
    leaves = (F.col(f"c{at}") for at in range(len(_leaves(schema.empty_table()))))

    def rebuild(field: pa.Field) -> Column:
        leaf = next(leaves)
        if pa.types.is_struct(field.type):
            leaf = F.when(leaf, F.struct([rebuild(inner) for inner in field.type]))
        elif has_members and pa.types.is_list(field.type):
            leaf = F.transform(leaf, lambda member: F.substr(member, F.lit(_HASH_DIGITS + 1)))
        return _transit.unpacked(leaf, field.type).alias(field.name)

    return [rebuild(field) for field in schema]


def changes(df: DataFrame, *, time: str, buckets: int = 64, **options: Unpack[JobOptions]) -> DataFrame:
    """The changelog of a streaming DataFrame, to write in append mode.

    Keys hash to `buckets` engines, each with its own watermark and versions. The columns are `bucket`, `version`,
    `watermark`, `kind`, `before`, `after` and `reject`, and `kind` is "upsert", "delete" or "reject".
    Every change carries its key and its revision, and a move to another key is a delete and a put.
    """
    if not df.isStreaming:
        raise Error("usage", "this DataFrame is not a stream; use retide.spark.window")
    if not isinstance(buckets, int) or buckets < 1:
        raise Error("usage", f"buckets is {buckets!r}; it must be at least 1")
    inputs, selected = Inputs.of(df, time, options, _REFUSED)
    job, schema, columns = dict(inputs.job), inputs.schema, [F.col(name) for name in selected.columns]

    def text(names: list[str]) -> list[Column]:
        return as_text(_transit.packed(inputs.column(name), inputs.field(name).type) for name in names)

    key_hash = F.xxhash64(*text(job["key"])) if job["key"] else F.lit(0).cast("long")
    if "id" in job:
        # An id counts within its key. Otherwise the two halves of a move would tie, but only if they shared a bucket.
        [id] = text([job["id"]])
        columns.append(F.when(id != "", F.concat(F.lpad(F.hex(key_hash), _HASH_DIGITS, "0"), id)))
        job["id"] = f"{job['id']} ({_SCOPED_ID})"
        schema = schema.append(pa.field(job["id"], pa.string()))
    bucket = Bucket(job, buckets)

    def numbered(number: int, output: pa.Table) -> pa.Table:
        return output.add_column(0, "bucket", pa.repeat(pa.scalar(number, pa.int32()), len(output)))

    def update(key: Any, frames: Iterable[pd.DataFrame], state: GroupState) -> Iterator[pd.DataFrame]:
        records = pa.concat_tables(_transit.from_pandas(frame, schema) for frame in frames)
        stored: Any = state.get if state.exists else None
        updated, output = bucket.step(stored, records, state.getCurrentProcessingTimeMs())
        state.update(updated)
        if len(output):
            yield _transit.to_pandas(_leaves(numbered(int(key[0]), output)))

    nothing = numbered(0, bucket.step(None, schema.empty_table(), 0)[1])
    flat = pa.schema([(f"c{at}", _transit.carrier(leaf.type)) for at, leaf in enumerate(_leaves(nothing))])
    grouped = selected.select(F.pmod(key_hash, F.lit(buckets)).alias("bucket"), *_transit.for_pandas(columns, schema))
    output = grouped.groupBy("bucket").applyInPandasWithState(
        update, from_arrow_schema(flat), STATE_SCHEMA, "append", GroupStateTimeout.NoTimeout
    )
    return output.select(_rebuilt(nothing.schema, job.get("members", False)))
