//! Rows as users get them: without their hidden values, and perhaps with empty windows and running totals.

use retide_core::internal::{RowShaper, Shaping};
use retide_core::{Row, Time};
use retide_formats::internal::Schema;
use retide_pipeline::internal::running_period;

use super::rows::{StoredRows, take_rows};
use crate::writer::State;
use crate::{Error, Query, Result, Table};

/// One stored row may be followed by any number of empty ones, which are given this many at a time.
const SHAPED_PAGE_ROWS: usize = 4096;

/// Rows by end, then key, then start, a page at a time. That is the order of `retide window`.
pub struct Rows {
    table: Table,
    stored: StoredRows,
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
                Some(rows) => rows.into_iter().for_each(|row| shaper.push(row)),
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
        let Some(shaping) = self.shaping_of(&query)? else {
            return Ok(Rows { table: self.clone(), stored: self.stored_rows(query).await?, shaper: None });
        };
        // Earlier rows give the levels that are carried, and the totals so far.
        let stored = self.stored_rows(query.without_start()).await?;
        let shaper = Box::pin(self.shaper(shaping, stored.version())).await?;
        Ok(Rows { table: self.clone(), stored, shaper: Some(Box::new(shaper)) })
    }

    /// For the server: at most `limit` of the rows that a query asks for, after the first `skipped`, and their version.
    #[doc(hidden)]
    pub async fn page_of_rows(&self, query: Query, mut skipped: u64, limit: usize) -> Result<(u64, Vec<Row>)> {
        if !query.is_shaped() {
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
