//! What is particular to records that were captured from a database.

use retide_core::internal::{Draft, ID_OF_NO_EVENT, Op};

use super::builder::{Attempt, Builder, Problem};
use super::filter::DecimalMarks;
use crate::read::debezium::is_unavailable;
use crate::read::{Cell, Fault, Place};

impl Builder<'_> {
    /// Whether a filter says that this record is of another table, whose ids have nothing to do with the job's.
    #[inline(always)]
    pub fn is_of_another_table(&self, cells: &[Cell<'_>]) -> bool {
        let names_one = |cell: &Cell<'_>| cell.text().is_some_and(|name| !name.is_empty());
        self.table_filters
            .iter()
            .filter(|filter| !self.own_fields.contains(&filter.slot))
            .any(|filter| !filter.holds(&cells[filter.slot], DecimalMarks::default()) && names_one(&cells[filter.slot]))
    }

    /// Counts the record as filtered, and changes neither an event nor the watermark.
    #[inline(never)]
    pub fn pass_over(&mut self) {
        let revision = self.spec.revision.map(|_| 0.into());
        let op = Op::Filtered { timed: false };
        self.out.batch.push(Draft { op, time: 0, key: "", id: ID_OF_NO_EVENT, revision, source: "" });
        self.out.places.push(self.place);
    }

    /// Remembers the first two tables that the chunk's events are of.
    pub fn note_table(&mut self, table: &str, place: Place) {
        let tables = &mut self.out.tables;
        if !table.is_empty() && tables.len() < 2 && tables.iter().all(|(known, _)| known != table) {
            tables.push((table.into(), place));
        }
    }

    /// Refuses a put in which Debezium left out a value that the job reads.
    #[inline(never)]
    pub fn check_available(&self, cells: &[Cell<'_>]) -> Attempt<()> {
        let is_placeholder =
            |cell: &Cell<'_>| matches!(cell, Cell::Text(text) | Cell::Loose(text) if is_unavailable(text));
        let Some(slot) = cells.iter().position(is_placeholder) else { return Ok(()) };
        let cause = "which stands for a large value that the update did not change; \
            set the table's REPLICA IDENTITY to FULL, or use Debezium's ReselectColumnsPostProcessor";
        Err(self.invalid("unavailable-value", slot, &cells[slot], cause))
    }
}

#[cold]
pub(super) fn truncate_refusal() -> Box<Problem> {
    let message = "the table was truncated, but a truncate names no rows, so all of its earlier events still count; \
        retract them by id, or start again from after this line";
    Box::new(Problem::Invalid(Fault { reason: "bad-op", message: message.into() }))
}
