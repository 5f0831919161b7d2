//! The JSON that the command, the server and the Python package give for a table.
//!
//! The types here are what is serialized. With the feature `openapi`, the server's OpenAPI document is derived from the
//! same types, so a field that is added to one of them appears in both. [`Json`] builds them from the crate's public
//! types, and [`to_string`] writes them.

mod audit;
mod encoded;
mod erasure;
mod types;
mod write;

use retide_formats::internal::{Encoder, OutputFormat, Schema, TimeFormatter};

pub use self::audit::{AdvancePreview, Event, IdRecord, Retraction};
pub use self::encoded::{Job, Outcome, Row, Time};
pub use self::erasure::{Erased, Erasure};
pub use self::types::{
    Archive, Connector, ConnectorError, Counts, Difference, Explanation, Member, Receipt, Reject, Status, Step,
};
pub use self::write::{lines, raw, to_string, write};
use crate::definition::job_json;
use crate::{Summary, Table};

/// Converts one table's answers to JSON.
///
/// A method such as `status` gives one line of text, with no line break after it. One such as `status_value` gives the
/// serializable value instead, to be included in a larger answer.
pub struct Json {
    table: Table,
    encoder: Encoder,
}

/// What `encode` appends, without its last line break.
fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    encode(&mut out);
    out.pop_if(|last| *last == b'\n');
    // The encoder writes only UTF-8.
    String::from_utf8(out).unwrap_or_default()
}

/// A value as JSON.
pub(crate) fn value_json(value: &retide_core::Value) -> String {
    match value.as_text() {
        Some(text) => to_string(&text),
        // A number or null is displayed as JSON already, with all its digits.
        None => value.to_string(),
    }
}

fn counts(summary: &Summary) -> Counts {
    Counts {
        read: summary.read(),
        applied: summary.applied,
        unchanged: summary.unchanged,
        stale: summary.stale,
        filtered: summary.filtered,
        late: summary.late,
        future: summary.future,
        invalid: summary.invalid,
    }
}

fn connector(connector: &crate::Connector) -> Connector {
    let crate::Connector { name, kind, url, state, owner, lag, last_error, updated_at } = connector.clone();
    let time = |at| TimeFormatter::utc().format(at);
    Connector {
        name,
        kind,
        url,
        state,
        owner,
        lag,
        lag_unit: if kind == crate::ConnectorKind::Source { "messages" } else { "versions" },
        last_error: last_error.map(|(message, at)| ConnectorError { message, at: time(at) }),
        updated_at: time(updated_at),
    }
}

#[allow(missing_docs, reason = "each converts the type of its name")]
impl Json {
    pub fn new(table: &Table) -> Self {
        Self::with_schema(table, table.schema().clone())
    }

    /// One for rows that have other columns than the table's, such as running totals.
    pub fn with_schema(table: &Table, schema: Schema) -> Self {
        Self { table: table.clone(), encoder: Encoder::new(schema, OutputFormat::Ndjson, false) }
    }

    pub fn schedule_line_value(&self, line: &crate::ScheduleLine) -> Row {
        Row(raw(line.to_json(&self.table.schema().keys)))
    }

    pub fn time(&self, time: retide_core::Time) -> String {
        if time == retide_core::Time::MAX {
            return to_string(&"end");
        }
        encoded(|out| self.encoder.time_formatter().clone().write_json(time, out))
    }

    fn time_value(&self, time: retide_core::Time) -> Time {
        Time(raw(self.time(time)))
    }

    pub fn row_value(&self, row: &retide_core::Row) -> Row {
        Row(raw(encoded(|out| self.encoder.encode_rows([row], out))))
    }

    pub fn row(&self, row: retide_core::Row) -> String {
        to_string(&self.row_value(&row))
    }

    pub fn row_values(&self, rows: &[retide_core::Row]) -> Vec<Row> {
        rows.iter().map(|row| self.row_value(row)).collect()
    }

    pub fn rows(&self, rows: &[retide_core::Row]) -> String {
        to_string(&self.row_values(rows))
    }

    /// The rows that a version made final, a line each.
    pub fn final_rows(&self, outcome: &retide_core::Outcome) -> Vec<u8> {
        let mut out = Vec::new();
        self.encoder.encode_rows(crate::commit::final_rows(&outcome.deltas), &mut out);
        out
    }

    pub fn outcome(&self, outcome: &retide_core::Outcome) -> String {
        encoded(|out| self.encoder.encode_outcome(outcome, out))
    }

    pub fn outcome_value(&self, outcome: &retide_core::Outcome) -> Outcome {
        Outcome(raw(self.outcome(outcome)))
    }

    pub fn reject_value(&self, reject: &crate::Reject) -> Reject {
        Reject {
            version: reject.version,
            input: reject.input.clone(),
            line: reject.line,
            reason: reject.reason.clone(),
            message: reject.message.clone(),
            record: reject.record.clone(),
            row: reject.row().map(|id| Row(raw(encoded(|out| self.encoder.encode_identity(&id, out))))),
        }
    }

    pub fn reject(&self, reject: &crate::Reject) -> String {
        to_string(&self.reject_value(reject))
    }

    fn reject_values(&self, rejects: &[crate::Reject]) -> Vec<Reject> {
        rejects.iter().map(|reject| self.reject_value(reject)).collect()
    }

    pub fn rejects(&self, rejects: &[crate::Reject]) -> String {
        to_string(&self.reject_values(rejects))
    }

    pub fn receipt(&self, receipt: &crate::Receipt) -> String {
        to_string(&Receipt {
            version: receipt.version,
            duplicate: receipt.duplicate,
            summary: counts(&receipt.summary),
            rejects: self.reject_values(&receipt.rejects),
            warnings: receipt.warnings.clone(),
        })
    }

    pub fn status_value(&self, status: &crate::Status) -> Status {
        Status {
            name: self.table.name().into(),
            version: status.version,
            committed_at: TimeFormatter::utc().format(status.committed_at),
            watermark: status.watermark.map(|time| self.time_value(time)),
            held_by: status.held_by.clone(),
            summary: counts(&status.summary),
            live_events: status.live_events,
            live_rows: status.live_rows,
            final_rows: status.final_rows,
            log_bytes: status.log_bytes,
            snapshot: status.snapshot,
            archive: status.archive.clone().map(|(location, through)| Archive { location, through }),
            trimmed_through: status.trimmed_through,
            lag: status.lag,
            rebuilding: status.rebuilding,
            last_erasure: status.last_erasure,
            connectors: status.connectors.iter().map(connector).collect(),
            columns: self.table.schema().names(),
            job: Job(raw(job_json(self.table.job()).to_string())),
        }
    }

    pub fn status(&self, status: &crate::Status) -> String {
        to_string(&self.status_value(status))
    }

    pub fn member_value(&self, member: &crate::Member) -> Member {
        let fields = member.fields.iter().map(|(name, value)| (name.clone(), raw(value_json(value)))).collect();
        Member {
            version: member.version,
            id: if member.id.is_empty() { None } else { Some(member.id.clone()) },
            time: self.time_value(member.time),
            fields,
        }
    }

    pub fn step_value(&self, step: &crate::Step) -> Step {
        Step {
            version: step.version,
            effect: step.effect,
            cause: step.cause,
            id: step.id.clone(),
            time: step.time.map(|time| self.time_value(time)),
            deltas: raw(encoded(|out| self.encoder.encode_deltas(&step.deltas, out))),
        }
    }

    pub fn explanation(&self, explanation: &crate::Explanation) -> String {
        to_string(&Explanation {
            rows: self.row_values(&explanation.rows),
            members: explanation.members.iter().map(|member| self.member_value(member)).collect(),
            steps: explanation.steps.iter().map(|step| self.step_value(step)).collect(),
            abridged: explanation.is_abridged,
            member_count: None,
            step_count: None,
            next: None,
        })
    }
}
