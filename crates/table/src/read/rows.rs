//! Rows as of any version: the final ones that are filed, those of the commits since, and then the live ones.

use std::collections::BTreeMap;

use retide_core::internal::decode_rows;
use retide_core::{Delta, Key, Phase, Row, Time};

use crate::checkpoint::{BlockReader, by_end};
use crate::commit::Standing;
use crate::shelf::{BY_END, BY_KEY, Image, bucket, number, sortable};
use crate::table::Commits;
use crate::writer::State;
use crate::{Error, Result, Table};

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
    base: Standing,
    /// The keys of the blocks that are left.
    blocks: (Vec<u8>, Vec<u8>),
    reader: BlockReader,
    tail: Commits,
    live: BTreeMap<(Time, Key, Time), Row>,
}

fn place(row: &Row) -> (Time, Key, Time) {
    (row.end, row.key.clone(), row.start)
}

impl Table {
    pub(crate) fn check_key(&self, key: &Key) -> Result<()> {
        let (names, given) = (&self.schema().keys, key.parts().count());
        match given == names.len() || names.is_empty() && *key == Key::default() {
            true => Ok(()),
            false => Err(Error::new(
                "invalid",
                format!("the key of table {:?} has the parts {names:?}; give one value for each", self.name()),
            )),
        }
    }

    /// The newest checkpoint that is intact and no later than `version`, with its live rows.
    async fn checkpoint(&self, version: u64) -> Result<(Standing, Vec<Row>)> {
        for filed in self.0.shelf.versions(Image::Rows).await?.into_iter().filter(|filed| *filed <= version) {
            if let Some((standing, bytes)) = self.0.shelf.image(Image::Rows, filed).await?
                && let Some(rows) = decode_rows(&bytes)
            {
                return Ok((standing, rows));
            }
        }
        let (mut state, mut rows) = (State::earliest(self).await?, Vec::new());
        state.journal.each_live_row(|row| rows.push(row));
        Ok(if state.standing.version <= version { (state.standing, rows) } else { Default::default() })
    }

    /// The rows that a query asks for.
    pub async fn rows(&self, query: Query) -> Result<Rows> {
        query.key.iter().try_for_each(|key| self.check_key(key))?;
        let (base, rows) = self.checkpoint(query.as_of.unwrap_or(u64::MAX)).await?;
        let (shelf, last) = (&self.0.shelf, self.version().await?);
        let version = query
            .as_of
            .map_or(Ok(last), |as_of| if as_of <= last { Ok(as_of) } else { Err(self.no_version(as_of, last)) })?;
        let (letter, prefix) = query.key.as_ref().map_or((BY_END, Vec::new()), |key| (BY_KEY, vec![bucket(key)]));
        let from = shelf.key(letter, &[&prefix[..], &[sortable(query.from.unwrap_or(Time::MIN))]].concat());
        let live = rows.into_iter().filter(|row| query.wants(row)).map(|row| (place(&row), row)).collect();
        let (blocks, tail) = ((from, shelf.key_after(letter, &prefix)), self.commits(base.version, version));
        Ok(Rows { table: self.clone(), query, version, base, blocks, reader: BlockReader::default(), tail, live })
    }
}

impl Rows {
    /// The version that the rows are of.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// `None` once there are no more blocks.
    async fn filed(&mut self) -> Result<Option<Vec<Row>>> {
        let (shelf, by_key) = (&self.table.0.shelf, self.query.key.is_some());
        let (blocks, mut rows) =
            (shelf.page(&mut self.blocks.0, &self.blocks.1, if by_key { 256 } else { 16 }).await?, Vec::new());
        let last_end = self.query.to.map_or(Time::MAX, |to| to.saturating_add_unsigned(self.base.longest));
        for block in &blocks {
            // A later checkpoint has only later ends.
            let is_later = number(&block.0, 1 + usize::from(by_key)) > self.base.version;
            if !is_later {
                rows.extend(self.reader.read(shelf, block)?.into_iter().filter(|row| self.query.wants(row)));
            }
            let is_past = number(&block.0, usize::from(by_key)) > sortable(last_end);
            if is_later || is_past && self.reader.is_between_blocks() {
                self.blocks.1.clear();
                break;
            }
        }
        // The blocks also run out if the table is dropped meanwhile.
        if blocks.is_empty() && !std::mem::take(&mut self.blocks.1).is_empty() {
            self.table.info().await?;
        }
        Ok((!blocks.is_empty()).then_some(rows))
    }

    /// Folds the next commit, and gives the rows that it made final.
    async fn folded(&mut self) -> Result<Option<Vec<Row>>> {
        let (Some(commit), mut finals) = (self.tail.next().await?, Vec::new()) else { return Ok(None) };
        for Delta { before, after } in self.table.outcome(&commit)?.deltas {
            before.filter(|row| self.query.wants(row)).map(|row| self.live.remove(&place(&row)));
            match after.filter(|row| self.query.wants(row)) {
                Some(row) if row.phase == Phase::Final => finals.push(row),
                Some(row) => drop(self.live.insert(place(&row), row)),
                None => {}
            }
        }
        finals.sort_unstable_by(by_end);
        Ok(Some(finals))
    }

    /// Some rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        while let Some(rows) = if let Some(rows) = self.filed().await? { Some(rows) } else { self.folded().await? } {
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        let rows: Vec<_> = std::iter::from_fn(|| self.live.pop_first()).take(10_000).map(|(_, row)| row).collect();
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
