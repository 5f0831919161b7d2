//! An engine with the history that the protocol reports: every accepted command, and every final row.

use std::collections::HashMap;
use std::ops::Range;

use retide_core::internal::write_decimal;
use retide_core::{Change, Delta, Engine, Outcome, Phase, Row, Text, Time, Value};

use super::CHECKPOINT_FORMAT;
use super::command::{Action, Command, write_event};
use super::settings::Settings;
use crate::changelog::{write_deltas, write_phase};
use crate::json::{Flaw, Node};
use crate::text::{quoted, write_integer, write_json_array, write_json_string};
use crate::write::write_members;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Accepted,
    Duplicate,
    Conflict,
    Rejected,
}

pub(super) struct Step {
    pub status: Status,
    pub message: String,
    deltas: Vec<Delta>,
}

pub(super) struct Ledger {
    settings: Settings,
    engine: Engine,
    /// The accepted commands, with commas between them.
    journal: Vec<u8>,
    /// Where each is in the journal.
    accepted: HashMap<Text, Range<usize>>,
    /// Every row that has become final. They are kept here because the engine drops them when it forgets.
    final_rows: Vec<Row>,
    pub is_clean: bool,
    /// How many more bytes of deltas it may make, even where they are not written. `None` once it has run out.
    pub allowance: Option<usize>,
}

/// A row, and an id among its members, take at least this much of a report.
const ROW_BYTES: usize = 64;
const MEMBER_BYTES: usize = 4;

impl Ledger {
    pub fn new(config: &Node<'_>, allowance: usize) -> Result<Self, Flaw> {
        let (settings, window) = (Settings::decode(config)?, config.field("window")?);
        let engine = Engine::new(settings.config.clone()).map_err(|error| window.flaw(error.to_string()))?;
        Ok(Self {
            settings,
            engine,
            journal: Vec::new(),
            accepted: HashMap::new(),
            final_rows: Vec::new(),
            is_clean: true,
            allowance: Some(allowance),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn version(&self) -> u64 {
        self.engine.version()
    }

    pub fn watermark(&self) -> Time {
        self.engine.watermark().unwrap_or(0)
    }

    /// How many events have been sealed.
    pub fn frozen(&self) -> u64 {
        self.engine.sealed_events()
    }

    pub fn execute(&mut self, command: &Command) -> Step {
        let refused = |status, message: &str| Step { status, message: message.into(), deltas: Vec::new() };
        if let Some(earlier) = self.accepted.get(&command.id) {
            return if command.repeats(&self.journal[earlier.clone()]) {
                refused(Status::Duplicate, "this command was accepted before")
            } else {
                refused(Status::Conflict, "another command was accepted with this id; give this one a new id")
            };
        }
        let deltas = match self.attempt(&command.action) {
            Ok(outcome) => outcome.deltas,
            Err(message) => return refused(Status::Rejected, &message),
        };
        let rows = deltas.iter().flat_map(|delta| &delta.after);
        let spent = rows.map(|row| ROW_BYTES + MEMBER_BYTES * row.members().len()).sum();
        self.allowance = self.allowance.and_then(|left| left.checked_sub(spent));
        if !self.journal.is_empty() {
            self.journal.push(b',');
        }
        self.accepted.insert(command.id.clone(), self.journal.len()..self.journal.len() + command.json.len());
        self.journal.extend_from_slice(&command.json);
        self.final_rows
            .extend(deltas.iter().flat_map(|delta| &delta.after).filter(|row| row.phase == Phase::Final).cloned());
        Step { status: Status::Accepted, message: String::new(), deltas }
    }

    fn attempt(&mut self, action: &Action) -> Result<Outcome, String> {
        if let Some(most) = self.settings.max_operations.filter(|&most| self.version() >= most) {
            return Err(format!("max_operations allows {most} accepted commands"));
        }
        let result = match action {
            Action::Transaction(changes) => {
                changes.iter().try_for_each(|change| self.check(change))?;
                let rows_left = self.allowance.unwrap_or(0) / ROW_BYTES;
                if self.engine.fan_out_exceeds(changes, rows_left as u64) {
                    self.allowance = None;
                    return Err("the report would be too large".into());
                }
                self.engine.apply(changes)
            }
            Action::Watermark(to) => self.engine.advance(*to),
            Action::Forget(to) => self.engine.forget(*to),
        };
        result.map_err(|refusal| refusal.to_string())
    }

    /// Refuses a change that the engine would accept but the protocol does not.
    fn check(&self, change: &Change) -> Result<(), String> {
        let complaint = match (change.event(), &self.settings.value_field) {
            (Some(event), Some(field)) if event.fields[0].1.is_null() => {
                format!("has no integer in its field {}", quoted(field))
            }
            (None, _) if self.engine.event(change.id()).is_none() => {
                "is not active: it is unknown, removed or forgotten".into()
            }
            _ => return Ok(()),
        };
        Err(format!("event {} {complaint}", quoted(change.id())))
    }

    /// Executes a command, and appends its step.
    pub fn answer(&mut self, command: &Command, json: &mut Vec<u8>) {
        let step = self.execute(command);
        self.is_clean &= matches!(step.status, Status::Accepted | Status::Duplicate);
        json.extend_from_slice(b"{\"id\":");
        write_json_string(&command.id, json);
        json.extend_from_slice(match step.status {
            Status::Accepted => b",\"status\":\"accepted\"",
            Status::Duplicate => b",\"status\":\"duplicate\"",
            Status::Conflict => b",\"status\":\"conflict\"",
            Status::Rejected => b",\"status\":\"rejected\"",
        });
        self.write_position(json);
        json.extend_from_slice(b",\"deltas\":");
        write_deltas(&step.deltas, json, write_row_fields);
        json.extend_from_slice(b",\"message\":");
        write_json_string(&step.message, json);
        json.push(b'}');
    }

    fn write_position(&self, json: &mut Vec<u8>) {
        json.extend_from_slice(b",\"version\":");
        write_integer(self.version(), json);
        json.extend_from_slice(b",\"watermark\":");
        write_integer(self.watermark(), json);
    }

    /// Appends what a report and a summary both end with, and gives the place of the checkpoint.
    pub fn write_state(&self, json: &mut Vec<u8>) -> Range<usize> {
        let live = self.engine.rows();
        let mut rows: Vec<&Row> = live.iter().filter(|row| row.phase != Phase::Final).chain(&self.final_rows).collect();
        rows.sort_by_key(|row| (&row.key, row.start, row.end));
        json.extend_from_slice(b",\"rows\":");
        write_json_array(rows, json, |row, json| {
            write_row_fields(row, json);
            write_phase(row, json);
        });
        json.extend_from_slice(b",\"events\":");
        write_json_array(&self.engine.events(), json, write_event);
        json.extend_from_slice(b",\"frozen\":");
        write_integer(self.frozen(), json);
        self.write_position(json);
        json.extend_from_slice(b",\"checkpoint\":");
        let start = json.len();
        self.write_checkpoint(json);
        json.push(b'}');
        start..json.len() - 1
    }

    pub fn write_checkpoint(&self, json: &mut Vec<u8>) {
        let head = format!(
            r#"{{"format":"{CHECKPOINT_FORMAT}","schema_version":1,"config":{},"commands":["#,
            self.settings.json
        );
        json.extend_from_slice(head.as_bytes());
        json.extend_from_slice(&self.journal);
        json.push(b']');
        self.write_position(json);
        json.push(b'}');
    }
}

fn write_row_fields(row: &Row, json: &mut Vec<u8>) {
    json.extend_from_slice(b"{\"key\":");
    write_json_string(&row.key.parts().next().unwrap_or_default(), json);
    for (lead, bound) in [(",\"start\":", row.start), (",\"end\":", row.end)] {
        json.extend_from_slice(lead.as_bytes());
        write_integer(bound, json);
    }
    // The sum is a string, because it can pass what a JSON reader's numbers hold.
    for (lead, value) in [",\"count\":", ",\"sum\":\"", "\",\"min\":", ",\"max\":"].iter().zip(row.values()) {
        json.extend_from_slice(lead.as_bytes());
        match value {
            Value::Number(number) => write_decimal(*number, json),
            large => json.extend_from_slice(large.to_string().as_bytes()),
        }
    }
    json.extend_from_slice(b",\"members\":");
    write_members(row, json);
}
