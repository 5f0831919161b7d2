"""Checks that a job can be exact on a DataFrame, and selects the columns that it reads."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_type

from retide import _native
from retide._errors import Error
from retide._job import Job, job_of

_NO_ORDER = "a DataFrame has no order"
_COMPUTED = "(computed)"
_WINDOWS = ("tumbling", "sliding", "session")
_DATES = (types.TimestampType, types.TimestampNTZType, types.DateType)
_READABLE = (*_DATES, types.NumericType, types.StringType, types.BooleanType, types.BinaryType, types.NullType)


def quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def _column(df: DataFrame, name: str) -> Column:
    column = quoted(name) if name in df.columns else F.col(name)
    try:
        kind = df.select(column).schema[0].dataType
    except AnalysisException as cause:
        raise Error("missing-field", f"there is no column {name!r}; there are {', '.join(df.columns)}") from cause
    if not isinstance(kind, _READABLE):
        raise Error("usage", f"column {name!r} is {kind.simpleString()}; cast it to text, a number or a time")
    return column


def _fields(job: Job, columns: list[str]) -> tuple[list[str], list[str]]:
    """The fields that the job reads, and those that it computes."""
    if job.keys() & {"field", "filter"} or "," in job.get("id", ""):
        return _native.job_fields(json.dumps(job), columns)
    named = [job[role] for role in ("time", "id", "op", "revision") if role in job]
    measures = [agg.partition(":")[2] for agg in job.get("agg", []) if ":" in agg]
    tested = [condition.partition("=")[0].removesuffix("!") for condition in job.get("where", [])]
    return list(dict.fromkeys([*job["key"], *named, *measures, *tested])), []


def _check_exact(job: Job, kinds: Mapping[str, types.DataType]) -> None:
    """`kinds` has no computed field."""
    if "id" in job and "revision" not in job:
        raise Error("usage", f"id needs revision: {_NO_ORDER}, so nothing else says which change is the last")
    if "id" not in job and any(re.match(r"\s*(first|last)\s*:", agg, re.IGNORECASE) for agg in job.get("agg", [])):
        raise Error("usage", f"first and last need id and revision: {_NO_ORDER} to break a tie in time")
    if "id" not in job and any(
        re.match(r"\s*(integral|twa|increase)\s*:", agg, re.IGNORECASE) for agg in job.get("agg", [])
    ):
        raise Error("usage", f"integral, twa and increase need id and revision: {_NO_ORDER} to break a tie in time")
    if job.get("fill") and "to" not in job:
        raise Error("usage", "fill needs to: each task sees only some keys, so none knows the latest event of all")
    if "revision" in job and not isinstance(kinds.get(job["revision"]), (*_DATES, types.NumericType)):
        raise Error("usage", "revision must be a column of numbers or times; cast or compute it in Spark")
    # A spelling is detected from the first value, and each partition has its own.
    has_unit = any(re.search("[a-zµ]", job.get(window, ""), re.IGNORECASE) for window in _WINDOWS)
    if has_unit and not isinstance(kinds.get(job["time"]), _DATES) and not job.keys() & {"time_unit", "time_format"}:
        remedy = "pass time_unit for epoch numbers or time_format for text, or cast it to a timestamp"
        raise Error("usage", f"column {job['time']!r} is not a timestamp, and no row is first to detect from; {remedy}")


def holder(name: str, names: list[str]) -> str:
    """Which of `names` is the column that has the values of a key or an id."""
    return f"{name} {_COMPUTED}" if f"{name} {_COMPUTED}" in names else name


@dataclass(frozen=True)
class Inputs:
    """The job and its columns. In Spark they are c0, c1 and so on, since some of its calls fail on dots in names."""

    job: Job
    schema: pa.Schema

    @staticmethod
    def of(
        df: DataFrame, time: str, options: Mapping[str, object], refused: Mapping[str, str]
    ) -> tuple["Inputs", DataFrame]:
        """`refused` has the options that cannot be given, each with why."""
        job = {"decimal": "point"} | job_of(time, options)
        job["key"] = [key.strip() for key in job.get("key", [])]
        for_all = dict.fromkeys(("max_jump", "source", "idle", "quiet_after"), _NO_ORDER)
        for_all |= dict.fromkeys(
            ("input_format", "separator", "encoding", "records", "sheet", "emit"), "Spark reads and writes the data"
        )
        for name, reason in (for_all | dict(refused)).items():
            if name in job:
                raise Error("usage", f"{name} cannot be used here: {reason}")
        names, computed = _fields(job, df.columns)
        selected = df.select([_column(df, name).alias(f"c{at}") for at, name in enumerate(names)])
        kinds = {name: field.dataType for name, field in zip(names, selected.schema, strict=True)}
        _check_exact(job, {name: kind for name, kind in kinds.items() if name not in computed})
        schema = pa.schema([(name, to_arrow_type(kind, timezone="UTC")) for name, kind in kinds.items()])
        shuffled_by = [name for name in computed if name in (*job["key"], job.get("id"))]
        return Inputs(job, schema)._with_texts(shuffled_by, selected)

    def _with_texts(self, names: list[str], selected: DataFrame) -> tuple["Inputs", DataFrame]:
        """Adds a column for each of these computed fields, since Spark must shuffle by their values."""
        if not names:
            return self, selected
        schema, kinds = self.schema, types.StructType(list(selected.schema.fields))
        for name in names:
            kinds.add(f"c{len(schema)}", types.StringType())
            schema = schema.append(pa.field(f"{name} {_COMPUTED}", pa.string()))

        def compute(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            job = json.dumps(self.job)
            for batch in batches:
                texts = [_native.computed_texts(job, name, self.named([batch]), len(batch)) for name in names]
                yield pa.record_batch([*batch.columns, *(pa.array(each, pa.string()) for each in texts)], kinds.names)

        return Inputs(self.job, schema), selected.mapInArrow(compute, kinds)

    def field(self, name: str) -> pa.Field:
        return self.schema.field(holder(name, self.schema.names))

    def column(self, name: str) -> Column:
        return F.col(f"c{self.schema.names.index(self.field(name).name)}")

    def named(self, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatchReader:
        """With the names that the job knows."""
        renamed = (batch.rename_columns(self.schema.names).cast(self.schema) for batch in batches)
        return pa.RecordBatchReader.from_batches(self.schema, renamed)


def as_text(columns: Iterable[Column]) -> list[Column]:
    """Keys and ids are text to the engine, and a null is the empty text. What is equal there must meet in Spark."""
    return [F.coalesce(column.cast("string"), F.lit("")) for column in columns]
