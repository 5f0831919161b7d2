//! Changes the schedule of a table's engine.

use retide_core::internal::{DeltaMode, Schedule};
use retide_core::{Agg, Key, Phase, Row, RowId};

use super::state::State;
use crate::read::is_blank;
use crate::{Error, Query, Result, Table, busy};

impl Table {
    /// The error for a change of the schedule that is refused because of one row.
    fn schedule_refusal(&self, code: &'static str, cause: &str, row: &RowId) -> Error {
        let [start, end] = [row.start, row.end].map(|time| self.schema().time_formatter.format(time));
        let key = if row.key == Key::default() { String::new() } else { format!("{:?} ", row.key) };
        let remedy = match code {
            "final" => "let the line start at the end of that row, or later",
            _ => "let the line start after that event, or give the table --id",
        };
        Error::new(code, format!("the schedule was not changed, since {cause}: {key}[{start}, {end}); {remedy}"))
    }

    fn schedule_error(&self, error: retide_core::Error) -> Error {
        match error.row() {
            Some(row) => self.schedule_refusal(error.code(), &error.to_string(), row),
            None => error.into(),
        }
    }
}

impl State {
    /// The lines that would change the schedule, if any would. It fails if they would alter a final row.
    pub(super) async fn admit_schedule(&self, table: &Table, lines: &Schedule) -> Result<Option<Schedule>> {
        let current = self.engine.schedule();
        let changes = busy(true, || lines.without(current))?;
        let Some(earliest) = changes.lines().iter().map(|line| line.from).min() else { return Ok(None) };
        let Some(watermark) = self.header.watermark.filter(|watermark| *watermark > earliest) else {
            return Ok(Some(changes));
        };
        let schedule = busy(true, || current.with(&changes))?;
        let mut queries = vec![Query::new().from(earliest).as_of(self.header.version)];
        if table.schema().aggregates.iter().any(Agg::needs_level) {
            // An empty window into which a level is carried is billed too.
            queries.push(queries[0].clone().fill(true).to(watermark));
        }
        if table.job().adjust.is_some() {
            // An adjustment may have made a row that was never emitted, or emptied one that was.
            queries.extend(queries.clone().into_iter().map(|query| query.restated(true)));
        }
        for query in queries {
            let is_filled = query.fill;
            let is_altered = |row: &&Row| {
                let is_billed = row.phase == Phase::Final && !(is_filled && is_blank(row));
                is_billed && changes.covers(&row.key) && !self.engine.keeps_bounds(&schedule, row)
            };
            let mut rows = table.rows(query).await?;
            while let Some(page) = rows.next_page().await? {
                if let Some(row) = page.iter().find(is_altered) {
                    return Err(table.schedule_refusal("final", "it would alter a final row", &row.id()));
                }
            }
        }
        Ok(Some(changes))
    }

    /// Begins a commit in the engine, and changes the schedule in it. After an error, the state is of no more use.
    pub(super) async fn reschedule(&mut self, table: &Table, changes: &Schedule, mode: DeltaMode) -> Result<()> {
        let slices = busy(true, || {
            self.engine.begin(mode);
            self.engine.reschedule(changes)
        });
        let Self { engine, spill, .. } = self;
        let keeps_id_text = engine.keeps_id_text();
        for (slice, count) in slices.map_err(|error| table.schedule_error(error))? {
            let move_events = |events: &[_]| match engine.move_spilled(&slice.key, events) {
                Err(error) if error.row().is_none() => Err(spill.mismatch(&error.to_string())),
                result => result.map_err(|error| table.schedule_error(error)),
            };
            spill.read_slice(&slice, count, keeps_id_text, move_events).await?;
        }
        let divided = engine.divided_samples(changes);
        spill.load_samples(engine, &divided).await
    }
}
