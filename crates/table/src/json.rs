//! The JSON that the command and the server give for a table.

use retide_core::{Outcome, Row, Time};
use retide_formats::internal::{Clock, Encoder, OutputFormat, json_string};

use crate::definition::job_json;
use crate::{Explanation, Receipt, Reject, Status, Summary, Table};

/// Spells a table's answers. Each is one line, with no line break after it.
pub struct Json {
    table: Table,
    encoder: Encoder,
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    out.pop_if(|last| *last == b'\n');
    String::from_utf8(out).unwrap_or_default()
}

fn or_null(json: Option<String>) -> String {
    json.unwrap_or_else(|| "null".into())
}

fn array<T>(items: &[T], each: impl Fn(&T) -> String) -> String {
    format!("[{}]", items.iter().map(each).collect::<Vec<_>>().join(","))
}

fn counts(summary: &Summary) -> String {
    let Summary { applied, unchanged, stale, filtered, late, future, invalid, .. } = summary;
    let taken = format!(r#""applied":{applied},"unchanged":{unchanged},"stale":{stale},"filtered":{filtered}"#);
    format!(r#"{{"read":{},{taken},"late":{late},"future":{future},"invalid":{invalid}}}"#, summary.read())
}

#[allow(missing_docs, reason = "each spells the type of its name")]
impl Json {
    pub fn new(table: &Table) -> Self {
        Self { table: table.clone(), encoder: Encoder::new(table.schema().clone(), OutputFormat::Ndjson, false) }
    }

    pub fn time(&self, time: Time) -> String {
        if time == Time::MAX {
            json_string("end")
        } else {
            written(|out| self.encoder.clock().clone().write_json(time, out))
        }
    }

    pub fn row(&self, row: Row) -> String {
        written(|out| self.encoder.encode_rows([&row], out))
    }

    pub fn rows(&self, rows: &[Row]) -> String {
        format!("[{}]", written(|out| self.encoder.encode_rows(rows, out)).replace('\n', ","))
    }

    /// The rows that a version made final, a line each.
    pub fn final_rows(&self, outcome: Outcome) -> Vec<u8> {
        let (mut rows, mut out): (Vec<_>, _) =
            (outcome.deltas.into_iter().filter_map(|delta| delta.after).collect(), Vec::new());
        rows.retain(|row| row.phase == retide_core::Phase::Final);
        rows.sort_unstable_by(crate::checkpoint::by_end);
        self.encoder.encode_rows(&rows, &mut out);
        out
    }

    pub fn outcome(&self, outcome: &Outcome) -> String {
        written(|out| self.encoder.encode_outcome(outcome, out))
    }

    pub fn reject(&self, reject: &Reject) -> String {
        let Reject { version, input, line, reason, message, record, .. } = reject;
        let [input, reason, message, record] = [input, reason, message, record].map(|text| json_string(text));
        let row = reject.row().map(|id| format!(r#","row":{}"#, written(|out| self.encoder.encode_identity(&id, out))));
        let what = format!(r#""reason":{reason},"message":{message},"record":{record}{}"#, row.unwrap_or_default());
        format!(r#"{{"version":{version},"input":{input},"line":{line},{what}}}"#)
    }

    pub fn rejects(&self, rejects: &[Reject]) -> String {
        array(rejects, |reject| self.reject(reject))
    }

    pub fn receipt(&self, Receipt { version, duplicate, summary, rejects, warnings, .. }: &Receipt) -> String {
        format!(
            r#"{{"version":{version},"duplicate":{duplicate},"summary":{},"rejects":{},"warnings":{}}}"#,
            counts(summary),
            self.rejects(rejects),
            array(warnings, |warning| json_string(warning))
        )
    }

    pub fn status(&self, status: &Status) -> String {
        let archive = |(location, through): &(String, u64)| {
            format!(r#"{{"location":{},"through":{through}}}"#, json_string(location))
        };
        let fields = [
            ("name", json_string(self.table.name())),
            ("version", status.version.to_string()),
            ("committed_at", json_string(&Clock::utc().spell(status.committed_at))),
            ("watermark", or_null(status.watermark.map(|time| self.time(time)))),
            ("held_by", or_null(status.held_by.as_deref().map(json_string))),
            ("summary", counts(&status.summary)),
            ("live_events", status.live_events.to_string()),
            ("live_rows", status.live_rows.to_string()),
            ("final_rows", status.final_rows.to_string()),
            ("log_bytes", status.log_bytes.to_string()),
            ("snapshot", or_null(status.snapshot.map(|version| version.to_string()))),
            ("archive", or_null(status.archive.as_ref().map(archive))),
            ("trimmed_through", status.trimmed_through.to_string()),
            ("columns", array(&self.table.schema().names(), |name| json_string(name))),
            ("job", job_json(self.table.job()).to_string()),
        ];
        format!("{{{}}}", fields.map(|(name, value)| format!(r#""{name}":{value}"#)).join(","))
    }

    pub fn explanation(&self, Explanation { rows, members, steps, is_abridged }: &Explanation) -> String {
        let members = array(members, |member| {
            let field = |(name, value): &(String, retide_core::Value)| {
                format!("{}:{}", json_string(name), value.as_text().map_or_else(|| value.to_string(), json_string))
            };
            let fields = member.fields.iter().map(field).collect::<Vec<_>>().join(",");
            let id = or_null((!member.id.is_empty()).then(|| json_string(&member.id)));
            format!(
                r#"{{"version":{},"id":{id},"time":{},"fields":{{{fields}}}}}"#,
                member.version,
                self.time(member.time)
            )
        });
        let steps = array(steps, |step| {
            let (id, time) =
                (or_null(step.id.as_deref().map(json_string)), or_null(step.time.map(|time| self.time(time))));
            let what = format!(r#""effect":"{}","cause":"{}","id":{id},"time":{time}"#, step.effect, step.cause);
            format!(
                r#"{{"version":{},{what},"deltas":{}}}"#,
                step.version,
                written(|out| self.encoder.encode_deltas(&step.deltas, out))
            )
        });
        format!(r#"{{"rows":{},"members":{members},"steps":{steps},"abridged":{is_abridged}}}"#, self.rows(rows))
    }
}
