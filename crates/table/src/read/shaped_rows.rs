//! Rows as users get them: without their hidden values, and perhaps restated, filled, or with running totals.

use retide_core::internal::{RowShaper, Shaping};
use retide_core::{Delta, Row, Time};
use retide_formats::internal::Schema;
use retide_pipeline::internal::running_period;

use super::adjustments::NetAdjustments;
use super::restating::RestatedRows;
use super::rows::take_rows;
use crate::writer::State;
use crate::{Error, Query, Result, Table};

/// One stored row may be followed by any number of empty ones, which are given this many at a time.
const SHAPED_PAGE_ROWS: usize = 4096;

/// Whether a row has nothing to bill, since all its values are null or zero. That is so for an empty window, unless a
/// level is carried into it.
pub(crate) fn is_blank(row: &Row) -> bool {
    row.values().iter().all(|value| value.is_null() || *value == 0.into())
}

/// Rows by end, then key, then start, a page at a time. That is the order of `retide window`.
pub struct Rows {
    table: Table,
    stored: RestatedRows,
    shaper: Option<Box<RowShaper>>,
}

impl Rows {
    /// The version that the rows are of.
    pub fn version(&self) -> u64 {
        self.stored.version()
    }

    /// Some rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(shaper) = &mut self.shaper else {
            return Ok(self.stored.next_page().await?.map(|rows| self.table.without_hidden_values(rows)));
        };
        loop {
            let rows = shaper.take(SHAPED_PAGE_ROWS)?;
            if !rows.is_empty() || shaper.has_ended() {
                return Ok(Some(rows).filter(|rows| !rows.is_empty()));
            }
            match self.stored.next_page().await? {
                Some(rows) => {
                    for row in rows {
                        shaper.push(row);
                    }
                }
                None => shaper.end(),
            }
        }
    }

    /// All that are left.
    pub async fn collect(mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(page) = self.next_page().await? {
            rows.extend(page);
        }
        Ok(rows)
    }
}

impl Table {
    /// The rows that a query asks for.
    pub async fn rows(&self, query: Query) -> Result<Rows> {
        let shaping = self.shaping_of(&query)?;
        // Earlier rows give the levels that are carried, and the totals so far.
        let query = if shaping.is_some() { query.without_start() } else { query };
        let stored = self.stored_rows(query.clone()).await?;
        let version = stored.version();
        let shown = query.shows_adjustments_through.min(version);
        let mut adjustments = NetAdjustments::new();
        if shown > 0 && self.job().adjust.is_some() {
            adjustments = Box::pin(self.net_adjustments(&query, 0, shown)).await?;
        }
        let mut rows = Rows { table: self.clone(), stored: RestatedRows::new(stored, adjustments), shaper: None };
        if let Some(shaping) = shaping {
            let shaper = rows.shaper.insert(Box::new(Box::pin(self.shaper(shaping, version)).await?));
            if shaping.fill && self.job().adjust.is_some() {
                Box::pin(self.carry_adjusted_levels(shaper, &query, shown, version)).await?;
            }
        }
        Ok(rows)
    }

    /// Gives a shaper the adjustments that its rows will not show, since the levels of live windows follow from those.
    async fn carry_adjusted_levels(
        &self,
        shaper: &mut RowShaper,
        query: &Query,
        after: u64,
        through: u64,
    ) -> Result<()> {
        let mut bookings = self.bookings(after, through).await?;
        while let Some(booking) = bookings.next().await? {
            for Delta { before, after } in &booking.deltas {
                if let Some(row) = before.as_ref().or(after.as_ref()).filter(|row| query.wants(row)) {
                    shaper.add_adjustment(&row.id(), after.as_ref(), booking.watermark_before);
                }
            }
        }
        Ok(())
    }

    /// For the server: at most `limit` of the rows that a query asks for, after the first `skipped`, and their version.
    #[doc(hidden)]
    pub async fn page_of_rows(&self, query: Query, mut skipped: u64, limit: usize) -> Result<(u64, Vec<Row>)> {
        if !query.is_shaped() && query.shows_adjustments_through == 0 {
            let (version, rows) = self.page_of_stored_rows(query, skipped, limit).await?;
            return Ok((version, self.without_hidden_values(rows)));
        }
        let mut rows = self.rows(query).await?;
        let mut taken = Vec::new();
        while taken.len() < limit
            && let Some(page) = rows.next_page().await?
        {
            take_rows(page, &mut skipped, limit, &mut taken);
        }
        Ok((rows.version(), taken))
    }

    fn without_hidden_values(&self, mut rows: Vec<Row>) -> Vec<Row> {
        for row in &mut rows {
            self.0.compiled.hide_values(row);
        }
        rows
    }

    /// How a query shapes rows, if it does.
    fn shaping_of(&self, query: &Query) -> Result<Option<Shaping>> {
        let running = query.running.as_deref().map(|text| running_period(text, self.schema())).transpose()?;
        let shaping = Shaping { fill: query.fill, running, from: query.from, to: query.to };
        if shaping.fill && shaping.from.zip(shaping.to).is_some_and(|(from, to)| from >= to) {
            return Err(Error::new("usage", "--from must be before --to"));
        }
        Ok(query.is_shaped().then_some(shaping))
    }

    /// The columns of the rows that a query gives.
    #[doc(hidden)]
    pub fn schema_of(&self, query: &Query) -> Result<Schema> {
        let aggregates = self.shaping_of(query)?.unwrap_or_default().aggregates(&self.schema().aggregates);
        Ok(Schema { aggregates, ..self.schema().clone() })
    }

    /// A shaper for the stored rows of a version.
    async fn shaper(&self, shaping: Shaping, version: u64) -> Result<RowShaper> {
        let plan = &self.0.compiled.plan;
        if !shaping.fill {
            return Ok(plan.shaper(&plan.config, shaping)?);
        }
        // No line is ever taken out of a schedule. So a table that has none now never had, which saves a long replay.
        let mut state = self.state_at(self.version().await?).await?;
        if state.header.version != version && !state.engine.schedule().is_empty() {
            state = self.state_at(version).await?;
        }
        let config = plan.config.clone().schedule(state.engine.schedule().clone());
        let mut shaper = plan.shaper(&config, shaping)?;
        shaper.set_watermark(if version == 0 { None } else { self.entry_at(version).await?.commit.header.watermark });
        if shaping.to.is_none() {
            shaper.observe(self.latest_event(&state, version).await?);
        }
        Ok(shaper)
    }

    /// The time of the latest event of any key as of a version, as far as that decides which windows are filled.
    ///
    /// The engine knows the highest time that it ever had, even if that event is gone. So the rows must bear it out.
    async fn latest_event(&self, state: &State, version: u64) -> Result<Time> {
        let highest = state.engine.highest_time();
        let has_schedule = !state.engine.schedule().is_empty();
        for from in [highest, Time::MIN] {
            let mut rows = self.stored_rows(Query::new().from(from).as_of(version)).await?;
            let mut latest = None;
            while let Some(page) = rows.next_page().await? {
                // Without a schedule, the start of the last row stands for any event in it.
                let times = page.iter().map(|row| if has_schedule { highest.min(row.end - 1) } else { row.start });
                latest = latest.max(times.max());
            }
            if let Some(latest) = latest {
                return Ok(latest);
            }
        }
        Ok(Time::MIN)
    }
}
