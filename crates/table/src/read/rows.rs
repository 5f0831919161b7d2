//! Rows as of any version.
//!
//! A read starts from a checkpoint. It returns the final rows that were flushed by then, then those that the later
//! commits made final, and last the live rows, which are the checkpoint's with those commits' deltas applied.

use std::collections::BTreeMap;

use retide_core::{Delta, Key, Phase, Row, Time};

use crate::block_store::KeyRange;
use crate::checkpoint::RowBlockReader;
use crate::commit::{CommitHeader, final_rows};
use crate::format::v1::decode_rows;
use crate::format::v1::keys::{self, BY_END, BY_KEY, Image};
use crate::log::Commits;
use crate::writer::State;
use crate::{Error, Result, Table};

/// The most live rows in a page.
const LIVE_PAGE: usize = 10_000;

/// Which rows to read. By default, all of them as they are now.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    key: Option<Key>,
    from: Option<Time>,
    to: Option<Time>,
    as_of: Option<u64>,
}

impl Query {
    /// All rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of one key.
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Only those that end after `time`.
    pub fn from(self, time: Time) -> Self {
        Self { from: Some(time), ..self }
    }

    /// Only those that start before `time`.
    pub fn to(self, time: Time) -> Self {
        Self { to: Some(time), ..self }
    }

    /// As they were at a version. See also [`Table::version_at`].
    pub fn as_of(self, version: u64) -> Self {
        Self { as_of: Some(version), ..self }
    }

    fn wants(&self, row: &Row) -> bool {
        let overlaps = self.from.is_none_or(|from| row.end > from) && self.to.is_none_or(|to| row.start < to);
        overlaps && self.key.as_ref().is_none_or(|key| row.key == *key)
    }
}

/// Rows by end, then key, then start, a page at a time. That is the order of `retide window`.
pub struct Rows {
    table: Table,
    query: Query,
    version: u64,
    /// The checkpoint that it starts from.
    base: CommitHeader,
    /// The blocks of final rows that are left to read. `None` once there are no more.
    blocks: Option<KeyRange>,
    reader: RowBlockReader,
    /// The commits after the checkpoint.
    tail: Commits,
    live: BTreeMap<(Time, Key, Time), Row>,
}

fn sort_key(row: &Row) -> (Time, Key, Time) {
    (row.end, row.key.clone(), row.start)
}

impl Table {
    pub(crate) fn check_key(&self, key: &Key) -> Result<()> {
        let names = &self.schema().keys;
        if key.parts().count() == names.len() || (names.is_empty() && *key == Key::default()) {
            return Ok(());
        }
        let message = format!("the key of table {:?} has the parts {names:?}; give one value for each", self.name());
        Err(Error::new("invalid", message))
    }

    /// The newest checkpoint that is intact and no later than `version`, with its live rows.
    async fn checkpoint(&self, version: u64) -> Result<(CommitHeader, Vec<Row>)> {
        let store = &self.0.block_store;
        for checkpoint in store.versions(Image::Rows).await? {
            if checkpoint <= version
                && let Some(image) = store.image(Image::Rows, checkpoint).await?
                && let Some(rows) = decode_rows(&image.bytes)
            {
                return Ok((image.header, rows));
            }
        }
        let mut state = State::earliest(self).await?;
        if state.header.version > version {
            // That version was trimmed, which reading the log from its start will report.
            return Ok((CommitHeader::default(), Vec::new()));
        }
        let mut rows = Vec::new();
        state.engine.each_live_row(|row| rows.push(row));
        Ok((state.header, rows))
    }

    /// The rows that a query asks for.
    pub async fn rows(&self, query: Query) -> Result<Rows> {
        if let Some(key) = &query.key {
            self.check_key(key)?;
        }
        let (base, live) = self.checkpoint(query.as_of.unwrap_or(u64::MAX)).await?;
        let last = self.version().await?;
        let version = query.as_of.unwrap_or(last);
        if version > last {
            return Err(self.no_version(version, last));
        }
        if base.version > last {
            return Err(self.rolled_back(base.version));
        }
        let store = &self.0.block_store;
        let first_end = keys::sortable(query.from.unwrap_or(Time::MIN));
        let blocks = match query.key.as_ref().map(keys::bucket) {
            Some(bucket) => {
                KeyRange { from: store.key(BY_KEY, &[bucket, first_end]), until: store.key_after(BY_KEY, &[bucket]) }
            }
            None => KeyRange { from: store.key(BY_END, &[first_end]), until: store.key_after(BY_END, &[]) },
        };
        Ok(Rows {
            table: self.clone(),
            version,
            blocks: Some(blocks),
            reader: RowBlockReader::default(),
            tail: self.commits_after(&base, version),
            live: live.into_iter().filter(|row| query.wants(row)).map(|row| (sort_key(&row), row)).collect(),
            base,
            query,
        })
    }
}

impl Rows {
    /// The version that the rows are of.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The wanted rows of the next few blocks. `None` once there are no more blocks.
    async fn next_flushed(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(range) = &mut self.blocks else { return Ok(None) };
        let store = &self.table.0.block_store;
        // Blocks by key are small, and their keys start with a bucket before the end and the version.
        let (limit, end_at) = if self.query.key.is_some() { (256, 1) } else { (16, 0) };
        let blocks = store.next_page(range, limit).await?;
        if blocks.is_empty() {
            // The blocks also run out if the table is dropped meanwhile, and that must be an error.
            self.blocks = None;
            self.table.info().await?;
            return Ok(None);
        }
        let last_end = self.query.to.map_or(Time::MAX, |to| to.saturating_add_unsigned(self.base.longest_final_row));
        let mut rows = Vec::new();
        for block in &blocks {
            // A later checkpoint has only later ends, so no block after one of those is wanted either.
            let is_after_base = keys::number(&block.0, end_at + 1) > self.base.version;
            if !is_after_base {
                rows.extend(self.reader.read(store, block)?.into_iter().filter(|row| self.query.wants(row)));
            }
            let is_past_query = keys::number(&block.0, end_at) > keys::sortable(last_end);
            if is_after_base || (is_past_query && self.reader.is_between_rows()) {
                self.blocks = None;
                break;
            }
        }
        Ok(Some(rows))
    }

    /// Applies the next commit to the live rows, and returns the wanted rows that it made final.
    async fn next_from_log(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(commit) = self.tail.next().await? else { return Ok(None) };
        let deltas = self.table.outcome(&commit)?.deltas;
        let finals = final_rows(&deltas).into_iter().filter(|row| self.query.wants(row)).cloned().collect();
        for Delta { before, after } in deltas {
            if let Some(row) = before.filter(|row| self.query.wants(row)) {
                self.live.remove(&sort_key(&row));
            }
            if let Some(row) = after.filter(|row| row.phase != Phase::Final && self.query.wants(row)) {
                self.live.insert(sort_key(&row), row);
            }
        }
        Ok(Some(finals))
    }

    /// Some rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        while let Some(rows) = self.next_flushed().await? {
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        while let Some(rows) = self.next_from_log().await? {
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        let rows: Vec<_> = std::iter::from_fn(|| self.live.pop_first()).take(LIVE_PAGE).map(|(_, row)| row).collect();
        Ok((!rows.is_empty()).then_some(rows))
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
