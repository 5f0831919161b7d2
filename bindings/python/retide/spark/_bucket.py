"""One bucket of a streaming query: its stored state, and what a micro-batch does to it."""

import json
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from retide import _native
from retide._errors import Error, in_keywords
from retide._job import Job
from retide.spark._inputs import holder

FORMAT = 1
STATE_SCHEMA = "format int, definition string, version long, snapshot binary"
State = tuple[int, str, int, bytes]
REJECT = pa.struct([(name, pa.string()) for name in ("reason", "message", "record")])


@dataclass(frozen=True)
class Bucket:
    job: Job
    buckets: int

    def step(self, state: State | None, records: pa.Table, now_ms: int) -> tuple[State, pa.Table]:
        """The new state, and a row for each delta and each refused record."""
        definition = json.dumps({"buckets": self.buckets, **self.job}, sort_keys=True)
        stored_format, stored_definition, version, snapshot = state or (FORMAT, definition, 0, None)
        if stored_format > FORMAT:
            raise Error("newer-format", f"the checkpoint has format {stored_format}; upgrade retide")
        if stored_definition != definition:
            remedy = "keep its options and buckets, or start a new checkpoint"
            raise Error("snapshot-config", f"the checkpoint is of {stored_definition}, not {definition}; {remedy}")
        operator = _native.Operator(json.dumps(self.job), snapshot and bytes(snapshot))
        records, keyless = self._with_keys(records)
        frame, refused = operator.step(self._in_order(records), version + 1, now_ms * 1000)
        deltas = pa.table(frame)
        rejects = pa.array([(reason, in_keywords(why), record) for reason, why, record in keyless + refused], REJECT)
        rejected = pa.table({"kind": pa.array(["reject"] * len(rejects), pa.string()), "reject": rejects})
        state = FORMAT, definition, version + bool(len(deltas)), operator.snapshot()
        return state, pa.concat_tables([deltas, rejected], promote_options="default")

    def _with_keys(self, records: pa.Table) -> tuple[pa.Table, list[tuple[str, str, str]]]:
        """A retraction without its key would reach the wrong bucket, and seem to have come before its put."""
        refused = []
        for key in self.job["key"] if "id" in self.job else []:
            message = f"{json.dumps(key)} is null, and in a stream every change must carry its key"
            values = records[holder(key, records.column_names)]
            lacking = records.filter(pc.is_null(values)).to_pylist()
            refused += [("bad-key", message, json.dumps(record, default=str)) for record in lacking]
            records = records.filter(pc.is_valid(values))
        return records, refused

    def _in_order(self, records: pa.Table) -> pa.Table:
        """One order, however Spark shuffled them. The latest come first, so that a late chain can join its session."""
        columns = [self._is_outranked(records), self._times(records), *records.columns]
        by = pa.table(columns, [str(at) for at in range(len(columns))])
        order = [(name, "descending" if name == "1" else "ascending") for name in by.column_names]
        return records.take(pc.sort_indices(by, order))

    def _times(self, records: pa.Table) -> pa.Array | pa.ChunkedArray:
        job = json.dumps(self.job)
        if "field" in self.job and self.job["time"] in _native.job_fields(job, [])[1]:
            return pa.array(_native.event_times(job, records, len(records)), pa.int64())
        return records[self.job["time"]]

    def _is_outranked(self, records: pa.Table) -> pa.Array:
        """Whether the micro-batch has a higher revision of the same id. Such a change goes last, and is stale."""
        if "id" not in self.job:
            return pa.repeat(False, len(records))
        changes = pa.table({"id": records[self.job["id"]], "revision": records[self.job["revision"]]})
        highest = changes.group_by("id").aggregate([("revision", "max")])
        of_its_id = highest["revision_max"].take(pc.index_in(changes["id"], highest["id"].combine_chunks()))
        return pc.less(changes["revision"], of_its_id)
