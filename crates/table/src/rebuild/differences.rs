//! The dry run of a rebuild. It replays into a temporary store, and compares the rows.

use std::cmp::Ordering;
use std::collections::VecDeque;

use retide_core::{Delta, Row};
use tempfile::TempDir;

use super::Rebuild;
use crate::commit::by_end;
use crate::json::{Difference, Json};
use crate::replay::Translator;
use crate::table::PREFIX;
use crate::{Notice, Query, Result, Rows, Table};

/// The rows that a rebuild would change, by end, then key, then start.
pub struct Differences {
    old: Side,
    new: Side,
    /// If the columns differ, so does every row.
    has_same_columns: bool,
    /// The temporary store's file is deleted with it.
    _directory: Option<TempDir>,
}

struct Side {
    json: Json,
    rows: Rows,
    page: VecDeque<Row>,
}

impl Side {
    async fn new(table: &Table, query: Query) -> Result<Self> {
        Ok(Self { json: Json::new(table), rows: table.rows(query).await?, page: VecDeque::new() })
    }

    async fn peek(&mut self) -> Result<Option<&Row>> {
        while self.page.is_empty()
            && let Some(page) = self.rows.next_page().await?
        {
            self.page = page.into();
        }
        Ok(self.page.front())
    }
}

impl Table {
    /// The rows that [`Table::rebuild`] would change. It writes only to a temporary file, in the directory that
    /// `TMPDIR` names, and is refused whenever the rebuild would be.
    pub async fn preview_rebuild(&self, rebuild: Rebuild<'_>) -> Result<Differences> {
        let (job, skipped, mut notify) = rebuild.into_parts(self)?;
        let definition = self.check_rebuild(&job, &skipped).await?;
        let (scratch, directory) = crate::spill::temporary_store(self.0.compiled.tuning).await?;
        let new = self.start_successor(&scratch, &scratch.topic(&format!("{PREFIX}~dry-run")), definition).await?;
        let status = self.status().await?;
        let version = status.version;
        let query = Query::new().as_of(version);
        // This comes first, while the version is the last, and so quick to read.
        let old = Side::new(self, query.clone()).await?;
        Box::pin(Translator::for_successor(self, &new, &skipped, true).replay_through(version, &mut notify)).await?;
        new.finish_cleanup().await;
        let has_same_columns = self.schema().names() == new.schema().names();

        // A final row can stay as it is while its credit note changes, or while a correction to it is refused.
        if self.job().adjust.is_some() || new.job().adjust.is_some() {
            let restated = query.clone().restated(true);
            let (old, new) = (Side::new(self, restated.clone()).await?, Side::new(&new, restated).await?);
            let count = Differences { old, new, has_same_columns, _directory: None }.count().await?;
            if count > 0 {
                notify(Notice::Warning(&format!("rows that would differ with their adjustments applied: {count}")));
            }
        }
        let refused = new.status().await?.summary.refused().saturating_sub(status.summary.refused());
        if refused > 0 {
            notify(Notice::Warning(&format!("records that would be newly refused: {refused}")));
        }
        Ok(Differences { old, new: Side::new(&new, query).await?, has_same_columns, _directory: directory })
    }
}

impl Differences {
    /// The version whose rows are compared.
    pub fn version(&self) -> u64 {
        self.old.rows.version()
    }

    /// The next row that differs, or `None` at the end. `before` has the columns of the old job, and `after` those of
    /// the new one.
    pub async fn next(&mut self) -> Result<Option<Delta>> {
        loop {
            let order = match (self.old.peek().await?, self.new.peek().await?) {
                (None, None) => return Ok(None),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (Some(old), Some(new)) => by_end(old, new),
            };
            let before = if order.is_le() { self.old.page.pop_front() } else { None };
            let after = if order.is_ge() { self.new.page.pop_front() } else { None };
            if before != after || !self.has_same_columns {
                return Ok(Some(Delta { before, after }));
            }
        }
    }

    async fn count(mut self) -> Result<u64> {
        let mut count = 0;
        while self.next().await?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    /// For the command, the server and Python: [`Self::next`], as JSON.
    #[doc(hidden)]
    pub async fn next_value(&mut self) -> Result<Option<Difference>> {
        Ok(self.next().await?.map(|Delta { before, after }| Difference {
            before: before.map(|row| self.old.json.row_value(&row)),
            after: after.map(|row| self.new.json.row_value(&row)),
        }))
    }
}
