//! Debezium's JSON change events. A field is the row's column of that name, else the envelope's,
//! such as `ts_ms` or `source.lsn`.

use std::ops::ControlFlow;

use super::json_full::Paths;
use super::{Cell, Fault, Hint, Place, Visitor, Wanted};
use crate::Error;
use crate::json::{self, Node};
use crate::text::quoted;

#[derive(Debug)]
pub(super) struct Debezium {
    paths: Paths,
    /// For each wanted field, its slots in the after-image, the before-image and the envelope.
    slots: Vec<[usize; 3]>,
    id: Option<usize>,
    op: usize,
    after: usize,
    payload: usize,
}

/// Whether these are the fields of a change event.
pub(super) fn is_envelope(fields: &[String]) -> bool {
    let has = |name: &str| {
        let mut tops = fields.iter().map(|field| field.trim_start_matches("payload.").split('.').next());
        tops.any(|top| top == Some(name))
    };
    has("op") && (has("before") || has("after")) && (has("source") || has("ts_ms") || has("before") == has("after"))
}

/// The names by which the fields of a change event are asked for.
pub(super) fn column_names(fields: &[String]) -> Vec<String> {
    let mut names = Wanted::default();
    for field in fields.iter().filter(|field| !field.starts_with("schema.")).map(|field| column(field)) {
        if !matches!(field, "before" | "after" | "schema" | "payload") {
            names.slot(field);
        }
    }
    names.names
}

fn column(name: &str) -> &str {
    let name = name.strip_prefix("payload.").unwrap_or(name);
    name.strip_prefix("after.").or(name.strip_prefix("before.")).unwrap_or(name)
}

/// By default a decimal is base64, which can happen to be all digits. Only the schema, if `line` has one, shows it.
pub(super) fn refuse_binary_decimals(line: &str, wanted: &Wanted) -> Result<(), Error> {
    fn is_decimal(schema: &Node<'_>, column: &str) -> bool {
        let text = |name| schema.get(name)?.text().ok();
        let inner = schema.get("fields").and_then(|fields| fields.list().ok()).unwrap_or_default();
        (text("field") == Some(column) && text("name") == Some("org.apache.kafka.connect.data.Decimal"))
            || inner.iter().any(|field| is_decimal(field, column))
    }
    let is_binary = |event: &Node<'_>, name: &str| {
        let value = event.get("payload")?.get("after")?.get(column(name))?;
        Some(value.text().is_ok() && is_decimal(event.get("schema")?, column(name)))
    };
    // As an id, base64 is as good as any text.
    let read = || wanted.names.iter().enumerate().filter(|(slot, _)| wanted.time.is_some() && wanted.id != Some(*slot));
    match json::decode(line, 1, |event| Ok(read().find(|(_, name)| is_binary(event, name) == Some(true)))) {
        Ok(Some((_, name))) => {
            let remedy = "set the connector's decimal.handling.mode to string";
            Err(Error::new("bad-number", format!("{} is a decimal in base64; {remedy}", quoted(name))))
        }
        _ => Ok(()),
    }
}

impl Debezium {
    pub fn new(wanted: &Wanted) -> Self {
        let mut all = Wanted::default();
        let places = |name: &String| match name.trim_start_matches("payload.") {
            old if old.starts_with("before.") => [old; 3].map(|name| all.slot(name)),
            name => ["after.", "before.", ""].map(|image| all.slot(&format!("{image}{}", column(name)))),
        };
        let slots = wanted.names.iter().map(places).collect();
        let [op, after, payload] = ["op", "after", "payload"].map(|name| all.slot(name));
        Self { paths: Paths { names: all.names, wrapper: Some("payload") }, slots, id: wanted.id, op, after, payload }
    }

    pub fn visit(&self, text: &str, place: Place, visitor: &mut impl Visitor) -> ControlFlow<()> {
        // A tombstone follows each delete so that Kafka can compact it. It says nothing new.
        let found = match self.paths.read(text) {
            _ if text.trim_ascii() == "null" => return ControlFlow::Continue(()),
            Ok(found) if found[self.payload].cell() == Cell::Null => return ControlFlow::Continue(()),
            Ok(found) => found,
            Err(fault) => {
                visitor.fault(place, fault);
                return ControlFlow::Continue(());
            }
        };
        let old_id = self.id.map_or(Cell::Missing, |id| found[self.slots[id][1]].cell());
        let (image, hint) = match (found[self.op].cell(), found[self.after].cell()) {
            (Cell::Text("d"), _) => (1, Hint::Delete),
            (Cell::Text("c" | "u" | "r"), Cell::Nested) => (0, Hint::Write(old_id)),
            (op, _) => {
                let fault = match &*op.text().unwrap_or_default() {
                    "c" | "u" | "r" => Fault::malformed("the change has no \"after\" row"),
                    op => Fault { reason: "bad-op", message: format!("\"op\" is {}, not c, u, r or d", quoted(op)) },
                };
                visitor.fault(place, fault);
                return ControlFlow::Continue(());
            }
        };
        let cell = |slots: &[usize; 3]| match found[slots[image]].cell() {
            Cell::Missing => found[slots[2]].cell(),
            cell => cell,
        };
        visitor.record(&self.slots.iter().map(cell).collect::<Vec<_>>(), hint, place)
    }
}
