"""Gets columns through pandas unharmed.

Spark's stateful operator speaks pandas, which makes floats of integers beside a null, and local clock readings of
instants. So times cross as integers, decimals as text, and nulls as flags of their own.
"""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column
from pyspark.sql import functions as F


def carrier(kind: pa.DataType) -> pa.DataType:
    """The type that values of `kind` cross as."""
    if pa.types.is_timestamp(kind):
        return pa.int64()
    if pa.types.is_date(kind):
        return pa.int32()
    return pa.string() if pa.types.is_decimal(kind) or pa.types.is_null(kind) else kind


def packed(column: Column, kind: pa.DataType) -> Column:
    """A Spark column as its carrier."""
    if pa.types.is_timestamp(kind):
        return F.unix_micros(column) if kind.tz else F.timestamp_diff("MICROSECOND", _epoch(), column)
    if pa.types.is_date(kind):
        return F.unix_date(column)
    return column if carrier(kind) == kind else column.cast("string")


def unpacked(column: Column, kind: pa.DataType) -> Column:
    """A Spark column of carriers as `kind`."""
    if pa.types.is_timestamp(kind):
        return F.timestamp_micros(column) if kind.tz else F.timestamp_add("MICROSECOND", column, _epoch())
    if pa.types.is_date(kind):
        return F.date_from_unix_date(column)
    return column.cast(f"decimal({kind.precision},{kind.scale})") if pa.types.is_decimal(kind) else column


def _epoch() -> Column:
    return F.lit("1970-01-01").cast("timestamp_ntz")


def for_pandas(columns: list[Column], schema: pa.Schema) -> list[Column]:
    """Each column packed, and then whether it is null."""
    sent = []
    for at, (column, kind) in enumerate(zip(columns, schema.types, strict=True)):
        value = packed(column, kind)
        if pa.types.is_integer(carrier(kind)):
            value = F.coalesce(value.cast("long"), F.lit(0))
        sent += [value.alias(f"value{at}"), column.isNull().alias(f"null{at}")]
    return sent


def from_pandas(frame: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    """The columns that `for_pandas` sent."""
    columns = []
    for at, kind in enumerate(schema.types):
        values = pa.array(frame[f"value{at}"], from_pandas=not pa.types.is_floating(kind)).cast(carrier(kind))
        values = pc.if_else(pa.array(frame[f"null{at}"]), pa.scalar(None, values.type), values)
        columns.append(pa.nulls(len(frame)) if pa.types.is_null(kind) else values.cast(kind))
    return pa.table(columns, schema=schema)


def to_pandas(columns: list[pa.ChunkedArray]) -> pd.DataFrame:
    """Columns as their carriers, named by position."""
    carried = [column.cast(carrier(column.type)) for column in columns]
    return pa.table(carried, names=[f"c{at}" for at in range(len(carried))]).to_pandas(types_mapper=_pandas_type)


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    # Spark takes only None for a list that is null.
    return None if pa.types.is_list(kind) else pd.ArrowDtype(kind)
