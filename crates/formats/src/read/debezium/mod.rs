//! Debezium's JSON change events. A field is the row's column of that name, else the envelope's,
//! such as `ts_ms` or `source.lsn`.
//!
//! An event may be wrapped as the `payload` beside its `schema`. It may also be *flattened* to just its row, with a
//! field `__deleted`.

mod detect;
mod types;

use std::ops::ControlFlow;

pub(super) use detect::{
    column_names, has_all_wanted, is_announcement, is_change_stream, is_flattened_with_schema, is_heartbeat,
};
use types::{ColumnType, Schemas};

use super::json_full::{Found, OUTER_SCHEMA, Paths, field_names};
use super::{Cell, ChangedTable, Fault, Hint, Place, Unit, Visitor, Wanted};
use crate::Error;
use crate::text::quoted;

/// The field by which a flattened record says whether it deletes its row.
pub const DELETED_FIELD: &str = "__deleted";
const UNAVAILABLE: &str = "__debezium_unavailable_value";
const UNAVAILABLE_IN_BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";

/// Whether this is the placeholder for a large value that an update did not change. A map has it as its only key.
pub(super) fn is_unavailable(text: &str) -> bool {
    text == UNAVAILABLE
        || text == UNAVAILABLE_IN_BASE64
        || text.strip_prefix("{\"").is_some_and(|key| key.starts_with(UNAVAILABLE))
}

pub(super) fn needs_id() -> Error {
    Error::new("usage", "Debezium's changes need --id with the table's primary key, to apply updates and deletes")
}

/// Whether a field says which table an event is from. Each table has ids of its own.
pub(super) fn names_the_table(field: &str, is_envelope: bool) -> bool {
    let field = field.strip_prefix("payload.").unwrap_or(field);
    let in_envelope = field.strip_prefix("source.").filter(|_| is_envelope);
    let part = in_envelope.or_else(|| field.strip_prefix("__source_"));
    matches!(part, Some("table" | "collection" | "schema" | "keyspace" | "db" | "name" | "connector"))
        || matches!(field, "__table" | "__collection" | "__schema" | "__db")
}

/// Unless the replica identity is full, a before-image has nulls or empty texts in place of most columns.
fn is_known(before: Cell<'_>) -> bool {
    !matches!(before, Cell::Missing | Cell::Null | Cell::Text(""))
}

/// The name of a column, without the path that leads to its row.
fn column(name: &str) -> &str {
    let name = name.strip_prefix("payload.").unwrap_or(name);
    name.strip_prefix("after.").or(name.strip_prefix("before.")).unwrap_or(name)
}

/// The three places that a wanted field may be in.
#[derive(Debug)]
struct Slots {
    after: usize,
    before: usize,
    envelope: usize,
}

#[derive(Debug)]
pub(super) struct Debezium {
    paths: Paths,
    /// For each wanted field.
    slots: Vec<Slots>,
    wanted: Wanted,
    schemas: Schemas,
    op: usize,
    after: usize,
    payload: usize,
    schema: usize,
    deleted: usize,
    /// The parts of the table's full name.
    table: [usize; 3],
    /// The wanted fields that name a table if they are the envelope's, each with the places that show a row to have it.
    source_fields: Vec<(usize, [usize; 2])>,
    /// Whether a tombstone is a notice, which counts in a file's position, and not just a blank line.
    counts_tombstones: bool,
}

impl Debezium {
    pub fn new(wanted: &Wanted, counts_tombstones: bool) -> Self {
        let mut all = Wanted::default();
        let slots_of = |name: &String| {
            let [after, before, envelope] = match name.strip_prefix("payload.").unwrap_or(name) {
                old if old.starts_with("before.") => [old; 3].map(|name| all.slot(name)),
                _ => ["after.", "before.", ""].map(|image| all.slot(&format!("{image}{}", column(name)))),
            };
            Slots { after, before, envelope }
        };
        let slots = wanted.names.iter().map(slots_of).collect();
        let [op, after, payload, schema, deleted] =
            ["op", "after", "payload", OUTER_SCHEMA, DELETED_FIELD].map(|name| all.slot(name));
        let table = ["source.db", "source.schema", "source.table"].map(|name| all.slot(name));
        let mut source_fields = Vec::new();
        for (slot, name) in wanted.names.iter().enumerate() {
            if names_the_table(name, true) && !names_the_table(name, false) {
                // A column `source` often has a `name`, and is null in the before-image of a delete. The other parts
                // must still choose a table if some table has a column `source` that lacks them.
                let sign = if column(name) == "source.name" { "source" } else { column(name) };
                source_fields.push((slot, ["after", "before"].map(|image| all.slot(&format!("{image}.{sign}")))));
            }
        }
        Self {
            paths: Paths::new(all.names).with_wrapper(),
            slots,
            wanted: wanted.clone(),
            schemas: Schemas::new(wanted.names.iter().map(|name| column(name).into()).collect()),
            op,
            after,
            payload,
            schema,
            deleted,
            table,
            source_fields,
            counts_tombstones,
        }
    }

    pub fn visit(&self, text: &str, place: Place, visitor: &mut impl Visitor) -> ControlFlow<()> {
        let is_tombstone = |found: &[Found<'_>]| found[self.payload].cell() == Cell::Null && !self.is_flattened(found);
        let found = match self.paths.read(text) {
            _ if text.trim_ascii() == "null" => return self.skip_tombstone(place, visitor),
            Ok(found) if is_tombstone(&found) => return self.skip_tombstone(place, visitor),
            Ok(found) => found,
            Err(fault) => {
                visitor.fault(place, fault);
                return ControlFlow::Continue(());
            }
        };
        let mut hint = match self.operation(text, &found) {
            Ok(Some(hint)) => hint,
            Ok(None) => {
                visitor.notice(place);
                return ControlFlow::Continue(());
            }
            Err(fault) => {
                visitor.fault(place, fault);
                return ControlFlow::Continue(());
            }
        };
        let types = self.schemas.types_in(found[self.schema].object());
        let value = |slot: usize| self.value(slot, &found, hint == Hint::Delete, types[slot]);
        let values: Vec<Found<'_>> = (0..self.slots.len()).map(value).collect();
        let old_id = self.wanted.id.map(|id| self.decode(id, &found[self.slots[id].before], types[id]));
        if let (Hint::Write(_), Some(old_id), []) = (hint, &old_id, &self.wanted.id_fields[..]) {
            hint = Hint::Write(old_id.cell());
        }
        let parts = self.table.iter().filter_map(|slot| found[*slot].cell().text());
        let name = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".");
        let before = self.before_image(&found, &types);
        let before: Option<Vec<Cell<'_>>> = before.as_ref().map(|before| before.iter().map(Found::cell).collect());
        let table = ChangedTable { name: &name, own_fields: &self.own_fields(&found), before: before.as_deref() };
        visitor.change(&values.iter().map(Found::cell).collect::<Vec<_>>(), hint, table, place)
    }

    /// The wanted fields as they were before a change, if the id that the row had may be computed from them.
    fn before_image<'a>(&self, found: &[Found<'a>], types: &[ColumnType]) -> Option<Vec<Found<'a>>> {
        let was_known = |slot: &usize| is_known(found[self.slots[*slot].before].cell());
        let value = |slot: usize| self.value(slot, found, true, types[slot]);
        self.wanted.id_fields.iter().any(was_known).then(|| (0..self.slots.len()).map(value).collect())
    }

    /// A tombstone follows each delete so that Kafka can compact it. It says nothing new.
    fn skip_tombstone(&self, place: Place, visitor: &mut impl Visitor) -> ControlFlow<()> {
        if self.counts_tombstones {
            visitor.notice(place);
        }
        ControlFlow::Continue(())
    }

    fn is_flattened(&self, found: &[Found<'_>]) -> bool {
        found[self.deleted].cell() != Cell::Missing
    }

    /// Those of `source_fields` that are in a column of the event's row.
    fn own_fields(&self, found: &[Found<'_>]) -> Vec<usize> {
        let is_in_row = |signs: &[usize; 2]| {
            self.is_flattened(found) || signs.iter().any(|sign| found[*sign].cell() != Cell::Missing)
        };
        self.source_fields.iter().filter(|(_, signs)| is_in_row(signs)).map(|(slot, _)| *slot).collect()
    }

    /// What an event does. `None` if it is about no row, as a heartbeat is.
    fn operation(&self, text: &str, found: &[Found<'_>]) -> Result<Option<Hint<'static>>, Fault> {
        let write = Hint::Write(Cell::Missing);
        match found[self.deleted].cell() {
            Cell::Text("true") => return Ok(Some(Hint::Delete)),
            Cell::Text("false") => return Ok(Some(write)),
            _ => {}
        }
        match found[self.op].cell() {
            Cell::Text("d") => Ok(Some(Hint::Delete)),
            Cell::Text("c" | "u" | "r") if found[self.after].cell() == Cell::Nested => Ok(Some(write)),
            Cell::Text("c" | "u" | "r") => Err(Fault::malformed("the change has no \"after\" row")),
            Cell::Text("t") => Ok(Some(Hint::Truncate)),
            Cell::Text("m") => Ok(None),
            Cell::Missing if is_notice(text.as_bytes()) => Ok(None),
            op => {
                let op = quoted(&op.text().unwrap_or_default());
                Err(Fault { reason: "bad-op", message: format!("\"op\" is {op}, not c, u, r or d") })
            }
        }
    }

    /// The value of the wanted field `slot`.
    fn value<'a>(&self, slot: usize, found: &[Found<'a>], deletes: bool, kind: ColumnType) -> Found<'a> {
        let Slots { after, before, envelope } = self.slots[slot];
        let is_placeholder = |slot: usize| matches!(found[slot].cell(), Cell::Text(text) if is_unavailable(text));
        let in_row = if deletes || (is_placeholder(after) && is_known(found[before].cell())) { before } else { after };
        if found[in_row].cell() != Cell::Missing {
            self.decode(slot, &found[in_row], kind)
        } else if self.is_flattened(found) && kind != ColumnType::Unknown {
            self.decode(slot, &found[envelope], kind)
        } else {
            found[envelope].clone()
        }
    }

    /// The value that a column's JSON stands for.
    fn decode<'a>(&self, slot: usize, json: &Found<'a>, kind: ColumnType) -> Found<'a> {
        // As an id, base64 is as good as any text, and existing tables hold their ids so.
        let is_only_id = self.wanted.id == Some(slot) && !self.wanted.numbers.contains(&slot);
        let counted = |unit| json.cell().integer_of_number().map(|count| Found::Plain(Cell::Counted(count, unit)));
        let decoded = match (kind, json.cell()) {
            (ColumnType::Decimal { scale }, Cell::Text(base64)) if !is_only_id => {
                types::decimal(base64, scale).map(Found::Number)
            }
            (ColumnType::Time(unit), _) => counted(unit),
            (ColumnType::Unknown, Cell::Number(_)) if self.wanted.time == Some(slot) => counted(Unit::Unknown),
            _ => json.object().and_then(types::variable_scale_decimal).map(Found::Number),
        };
        decoded.unwrap_or_else(|| json.clone())
    }
}

/// Whether a record is a heartbeat, a transaction's marker, a message or a change of schema.
pub(super) fn is_notice(record: &[u8]) -> bool {
    let mut fields = Vec::new();
    field_names(record, &mut fields);
    is_heartbeat(&fields) || is_announcement(&fields)
}
