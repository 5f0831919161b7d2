//! Rows as of any version, as they are stored.
//!
//! A read starts from a checkpoint. It returns the final rows that were flushed by then, then those that the later
//! commits made final, and last the live rows, which are the checkpoint's with those commits' deltas applied.

use retide_core::{Key, Row, RowId, Time};

use crate::block_store::KeyRange;
use crate::checkpoint::RowBlockReader;
use crate::commit::{CommitHeader, final_rows};
use crate::format::v1::keys::{self, BY_END, BY_KEY, Image};
use crate::live_rows::{LOST_CHECKPOINT, LiveRows};
use crate::log::Commits;
use crate::writer::State;
use crate::{Error, Result, Table};

/// Which rows to read. By default, all of them as they are now.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    pub(crate) key: Option<Key>,
    pub(crate) from: Option<Time>,
    pub(crate) to: Option<Time>,
    as_of: Option<u64>,
    pub(crate) fill: bool,
    pub(super) running: Option<String>,
    /// The final rows show the adjustments of this version and earlier ones.
    pub(super) shows_adjustments_through: u64,
}

impl Query {
    /// All rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of one key, or of the keys that start with these parts.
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

    /// With final rows as their events give them now, which is with all their [adjustments](Table::adjustments).
    pub fn restated(self, is_restated: bool) -> Self {
        self.showing_adjustments(if is_restated { u64::MAX } else { 0 })
    }

    pub(super) fn showing_adjustments(self, through: u64) -> Self {
        Self { shows_adjustments_through: through, ..self }
    }

    /// With a row for each empty window of a key: from its first row, or else from [`Self::from`], through the window
    /// of the latest event of any key, or else until [`Self::to`].
    pub fn fill(self, fill: bool) -> Self {
        Self { fill, ..self }
    }

    /// With running totals after the other values: one for each `count`, `sum`, `integral` and `increase`. They start
    /// again at the boundaries of tumbling windows of this size, such as `1mo`.
    pub fn running(self, size: impl Into<String>) -> Self {
        Self { running: Some(size.into()), ..self }
    }

    /// Whether it fills or has running totals. Its rows then depend on earlier ones.
    #[doc(hidden)]
    pub fn is_shaped(&self) -> bool {
        self.fill || self.running.is_some()
    }

    pub(super) fn without_start(self) -> Self {
        Self { from: None, ..self }
    }

    pub(crate) fn wants(&self, row: &Row) -> bool {
        self.wants_window(&row.key, row.start, row.end)
    }

    pub(super) fn wants_id(&self, id: &RowId) -> bool {
        self.wants_window(&id.key, id.start, id.end)
    }

    fn wants_window(&self, key: &Key, start: Time, end: Time) -> bool {
        let overlaps = self.from.is_none_or(|from| end > from) && self.to.is_none_or(|to| start < to);
        overlaps && self.key.as_ref().is_none_or(|first_parts| key_starts_with(key.encoded_bytes(), first_parts))
    }
}

/// Whether an encoded key has the parts of `start` as its first parts, or as all of them.
pub(crate) fn key_starts_with(encoded: &[u8], start: &Key) -> bool {
    // Two NULs separate the parts, and a NUL within a part is never followed by another.
    encoded.strip_prefix(start.encoded_bytes()).is_some_and(|rest| matches!(rest, [] | [0, 0, ..]))
}

/// Rows by end, then key, then start, with the hidden values that they have for the filling of empty windows.
pub(crate) struct StoredRows {
    table: Table,
    query: Query,
    version: u64,
    /// The checkpoint that it starts from.
    base: CommitHeader,
    /// The blocks of final rows that are left to read. `None` once there are no more.
    blocks: Option<KeyRange>,
    /// Whether those are the blocks that are arranged by key.
    are_blocks_by_key: bool,
    reader: RowBlockReader,
    /// The commits after the checkpoint.
    tail: Commits,
    live: LiveRows,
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

    /// Whether a key has all its parts, and not just the first. It fails if it has too many.
    pub(crate) fn is_whole_key(&self, key: &Key) -> Result<bool> {
        if key.parts().count() < self.schema().keys.len() {
            return Ok(false);
        }
        self.check_key(key).map(|()| true)
    }

    /// The newest checkpoint that is no later than `version` and whose directory is intact, with its live rows.
    async fn checkpoint(&self, version: u64, query: &Query) -> Result<(CommitHeader, LiveRows)> {
        let store = &self.0.block_store;
        for checkpoint in store.versions(Image::Rows).await? {
            if checkpoint <= version
                && let Some(found) = LiveRows::open(store, checkpoint, query.clone()).await?
            {
                return Ok(found);
            }
        }
        let mut state = State::earliest(self).await?;
        if state.header.version > query.as_of.unwrap_or(u64::MAX) {
            // That version was trimmed, which reading the log from its start will report.
            return Ok((CommitHeader::default(), LiveRows::new(store, Vec::new(), query.clone())));
        }
        let mut rows = Vec::new();
        state.engine.each_live_row(|row| rows.push(row));
        Ok((state.header, LiveRows::new(store, rows, query.clone())))
    }

    /// The rows that a query asks for, without shaping them.
    pub(crate) async fn stored_rows(&self, query: Query) -> Result<StoredRows> {
        let mut newest = u64::MAX;
        loop {
            let mut rows = self.rows_from_checkpoint(query.clone(), newest).await?;
            // The caller may take its time, and writers delete all but the last two checkpoints.
            if rows.live.fetch_all().await? {
                return Ok(rows);
            }
            newest = rows.base.version - 1;
        }
    }

    /// At most `limit` of the stored rows that a query asks for, after the first `skipped`, and their version. It reads
    /// only the blocks of live rows that it needs.
    pub(super) async fn page_of_stored_rows(
        &self,
        query: Query,
        skipped: u64,
        limit: usize,
    ) -> Result<(u64, Vec<Row>)> {
        let mut newest = u64::MAX;
        loop {
            let mut rows = self.rows_from_checkpoint(query.clone(), newest).await?;
            match rows.take(skipped, limit).await {
                Err(error) if error.code() == LOST_CHECKPOINT => newest = rows.base.version - 1,
                page => return Ok((rows.version, page?)),
            }
        }
    }

    /// Starts a read from a checkpoint that is no later than the version `newest`.
    async fn rows_from_checkpoint(&self, query: Query, newest: u64) -> Result<StoredRows> {
        let is_whole_key = query.key.as_ref().map_or(Ok(false), |key| self.is_whole_key(key))?;
        let (base, live) = self.checkpoint(newest.min(query.as_of.unwrap_or(u64::MAX)), &query).await?;
        let last = self.version().await?;
        let version = query.as_of.unwrap_or(last);
        if version > last {
            return Err(self.no_version(version, last));
        }
        if base.version > last {
            return Err(self.rolled_back(base.version));
        }
        // A read of the last version meets the seal of a rebuild by itself.
        if version < last {
            self.check_not_rebuilt().await?;
        }
        let store = &self.0.block_store;
        let first_end = keys::sortable(query.from.unwrap_or(Time::MIN));
        let blocks = match query.key.as_ref().filter(|_| is_whole_key).map(keys::bucket) {
            Some(bucket) => {
                KeyRange { from: store.key(BY_KEY, &[bucket, first_end]), until: store.key_after(BY_KEY, &[bucket]) }
            }
            None => KeyRange { from: store.key(BY_END, &[first_end]), until: store.key_after(BY_END, &[]) },
        };
        Ok(StoredRows {
            table: self.clone(),
            version,
            blocks: Some(blocks),
            are_blocks_by_key: is_whole_key,
            reader: RowBlockReader::default(),
            tail: self.commits_after(&base, version),
            live,
            base,
            query,
        })
    }
}

impl StoredRows {
    /// The version that the rows are of.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The wanted rows of the next few blocks. `None` once there are no more blocks.
    async fn next_flushed(&mut self) -> Result<Option<Vec<Row>>> {
        let Some(range) = &mut self.blocks else { return Ok(None) };
        let store = &self.table.0.block_store;
        // Blocks by key are small, and their keys start with a bucket before the end and the version.
        let (limit, end_at) = if self.are_blocks_by_key { (256, 1) } else { (16, 0) };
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
        self.live.apply(deltas);
        Ok(Some(finals))
    }

    /// Some final rows, or `None` after the last.
    async fn next_final(&mut self) -> Result<Option<Vec<Row>>> {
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
        Ok(None)
    }

    /// Some rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        match self.next_final().await? {
            Some(rows) => Ok(Some(rows)),
            None => self.live.next_page().await,
        }
    }

    /// At most `limit` rows, after the first `skipped`.
    async fn take(&mut self, mut skipped: u64, limit: usize) -> Result<Vec<Row>> {
        let mut taken = Vec::new();
        while taken.len() < limit {
            let rows = match self.next_final().await? {
                Some(rows) => rows,
                None => {
                    skipped -= self.live.skip_blocks(skipped);
                    let Some(rows) = self.live.next_page().await? else { break };
                    rows
                }
            };
            take_rows(rows, &mut skipped, limit, &mut taken);
        }
        Ok(taken)
    }
}

/// Passes over the first `skipped` of some rows, and adds the others to `taken` until that has `limit`.
pub fn take_rows(rows: Vec<Row>, skipped: &mut u64, limit: usize, taken: &mut Vec<Row>) {
    let skipped_here = (*skipped).min(rows.len() as u64);
    *skipped -= skipped_here;
    taken.extend(rows.into_iter().skip(skipped_here as usize).take(limit - taken.len()));
}
