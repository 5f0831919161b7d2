//! The event log in SQL.
//!
//! Seqs come from the topic's row, under a lock that is held until commit. With a sequence they would
//! commit out of order, and a reader would skip some.

use super::row::params;
use super::{Row, STEP, Sql, Transaction};
use crate::Result;
use crate::backend::{Inbox, LogBackend, Reply, rules};
use crate::log::{Append, ArchiveInfo, Entry, TopicInfo};

const TOPIC: &str = "topic";

async fn load(tx: &Transaction, topic: &String) -> Result<Option<TopicInfo>> {
    let select = "SELECT id, last_seq, last_created_at, floor, floor_created_at, appended_bytes, largest_entry,
        archive_through, archive_floor, archive_floor_created_at, archive_location FROM @topics WHERE name = $1";
    let Some(mut row) = tx.row(select, params![topic]).await? else { return Ok(None) };
    Ok(Some(TopicInfo {
        id: row.unsigned()?,
        last_seq: row.unsigned()?,
        last_created_at: row.integer()?,
        floor: row.unsigned()?,
        floor_created_at: row.integer()?,
        appended_bytes: row.unsigned()?,
        largest_entry: row.unsigned()?,
        archive: match row.optional_integer()? {
            None => None,
            Some(through) => Some(ArchiveInfo {
                through: through as u64,
                floor: row.unsigned()?,
                floor_created_at: row.integer()?,
                location: row.text()?,
            }),
        },
    }))
}

async fn append(tx: &Transaction, topic: &String, append: Append<'_>) -> Result<TopicInfo> {
    let before = load(tx, topic).await?;
    let info = rules::append(topic, before.as_ref(), &append, tx.now)?;
    let TopicInfo { id, last_seq, last_created_at: created_at, appended_bytes, largest_entry, .. } = info;
    let first = last_seq + 1 - append.entries.len() as u64;
    let row = |(seq, payload): (u64, _)| [id.into(), seq.into(), created_at.into(), super::Param::Bytes(payload)];
    let rows: Vec<_> = (first..).zip(append.entries.iter().copied()).flat_map(row).collect();
    tx.execute_all("INSERT INTO @entries VALUES ($1, $2, $3, $4)", 4, &rows).await?;
    if before.is_none_or(|before| before.last_created_at < created_at) {
        tx.execute("INSERT INTO @stamps VALUES ($1, $2, $3)", params![id, created_at, first]).await?;
    }
    let upsert = "INSERT INTO @topics VALUES ($1, $2, $3, $4, 0, 0, $5, $6, NULL, NULL, NULL, NULL) ON CONFLICT (name)
        DO UPDATE SET last_seq = $3, last_created_at = $4, appended_bytes = $5, largest_entry = $6";
    tx.execute(upsert, params![topic, id, last_seq, created_at, appended_bytes, largest_entry]).await?;
    tx.notify(TOPIC, topic);
    Ok(info)
}

/// Deletes a topic's entries through a seq, and gives the time of the last.
async fn delete_through(tx: &Transaction, id: u64, seq: u64) -> Result<i64> {
    let select = "SELECT created_at FROM @entries WHERE topic = $1 AND seq <= $2 ORDER BY seq DESC LIMIT 1";
    let created_at = tx.integer(select, params![id, seq]).await?.unwrap_or(0);
    tx.execute("DELETE FROM @entries WHERE topic = $1 AND seq <= $2", params![id, seq]).await?;
    // The stamp of that very time stays, since later entries may share it.
    tx.execute("DELETE FROM @stamps WHERE topic = $1 AND created_at < $2", params![id, created_at]).await?;
    Ok(created_at)
}

impl Sql {
    /// Deletes some entries of a dropped topic, and says whether there may be more.
    pub(super) async fn clear_dropped_topic(&self) -> Result<bool> {
        let dropped = self.read(|tx| async move { tx.integer("SELECT min(id) FROM @dropped_topics", &[]).await });
        let Some(id) = dropped.await? else { return Ok(false) };
        let step = move |tx: Transaction| async move {
            let first = "SELECT seq, length(payload) FROM @entries WHERE topic = $1 ORDER BY seq LIMIT $2";
            let (mut through, mut bytes) = (None, 0);
            for mut row in tx.query(first, params![id, STEP]).await? {
                if bytes < 4 * rules::PAGE_BYTES {
                    through = Some(row.unsigned()?);
                    bytes += row.unsigned()?;
                }
            }
            if let Some(through) = through {
                return delete_through(&tx, id as u64, through).await.map(|_| true);
            }
            tx.execute("DELETE FROM @stamps WHERE topic = $1", params![id]).await?;
            tx.execute("DELETE FROM @dropped_topics WHERE id = $1", params![id]).await.map(|_| true)
        };
        self.write("sweep", TOPIC, step).await
    }
}

impl LogBackend for Sql {
    fn append<'a>(&'a self, topic: &'a str, request: &'a Append<'a>) -> Reply<'a, TopicInfo> {
        let name = topic.to_owned();
        let entries: Vec<_> = request.entries.iter().map(|entry| entry.to_vec()).collect();
        let request = Append { entries: &[], ..*request };
        self.write(TOPIC, topic, move |tx| async move {
            let entries: Vec<&[u8]> = entries.iter().map(Vec::as_slice).collect();
            append(&tx, &name, Append { entries: &entries, ..request }).await
        })
    }

    fn read<'a>(&'a self, topic: &'a str, after: u64, limit: usize) -> Reply<'a, (Option<TopicInfo>, Vec<Entry>)> {
        let name = topic.to_owned();
        Sql::read(self, move |tx| async move {
            let Some(info) = load(&tx, &name).await? else { return Ok((None, Vec::new())) };
            let select = "SELECT seq, created_at, payload FROM @entries WHERE topic = $1 AND seq > $2 AND seq <= $3 ORDER BY seq";
            let rows = match rules::page_len(&info, after, limit) as u64 {
                0 => Vec::new(),
                len => tx.query(select, params![info.id, after, after + len]).await?,
            };
            let entry = |mut row: Row| Ok(Entry::new(row.unsigned()?, row.integer()?, row.bytes()?));
            Ok((Some(info), rows.into_iter().map(entry).collect::<Result<_>>()?))
        })
    }

    fn seek<'a>(&'a self, topic: &'a str, time: i64) -> Reply<'a, (Option<TopicInfo>, Option<u64>)> {
        let name = topic.to_owned();
        Sql::read(self, move |tx| async move {
            let Some(info) = load(&tx, &name).await? else { return Ok((None, None)) };
            let select = "SELECT seq FROM @stamps WHERE topic = $1 AND created_at >= $2 ORDER BY created_at LIMIT 1";
            let first = tx.integer(select, params![info.id, time]).await?.map(|seq| (seq as u64).max(info.floor + 1));
            let first = first.filter(|seq| *seq <= info.last_seq);
            Ok((Some(info), first))
        })
    }

    fn trim<'a>(&'a self, topic: &'a str, id: u64, through: u64) -> Reply<'a, u64> {
        let name = topic.to_owned();
        self.write(TOPIC, topic, move |tx| async move {
            let info = load(&tx, &name).await?;
            let floor = rules::trim(&name, info.as_ref(), id, through)?;
            if info.is_some_and(|info| info.floor < floor) {
                let update = "UPDATE @topics SET floor = $2, floor_created_at = $3 WHERE name = $1";
                tx.execute(update, params![&name, floor, delete_through(&tx, id, floor).await?]).await?;
            }
            Ok(floor)
        })
    }

    fn mark_archived<'a>(
        &'a self,
        topic: &'a str,
        id: u64,
        from: Option<u64>,
        archive: &'a ArchiveInfo,
    ) -> Reply<'a, ()> {
        let (name, archive) = (topic.to_owned(), archive.clone());
        self.write(TOPIC, topic, move |tx| async move {
            rules::archive(&name, load(&tx, &name).await?.as_ref(), id, from, &archive)?;
            let ArchiveInfo { location, through, floor, floor_created_at } = archive;
            let update = "UPDATE @topics SET archive_through = $2, archive_floor = $3, archive_floor_created_at = $4,
                archive_location = $5 WHERE name = $1";
            tx.execute(update, params![&name, through, floor, floor_created_at, &location]).await.map(drop)
        })
    }

    /// The entries go later, in steps, since there may be more than one call has time for.
    fn drop_topic<'a>(&'a self, topic: &'a str) -> Reply<'a, bool> {
        let name = topic.to_owned();
        self.write(TOPIC, topic, |tx| async move {
            let id = tx.integer("DELETE FROM @topics WHERE name = $1 RETURNING id", params![&name]).await?;
            tx.notify(TOPIC, &name);
            Ok(id.is_some() && tx.execute("INSERT INTO @dropped_topics VALUES ($1)", params![id]).await? > 0)
        })
    }

    fn topics(&self) -> Reply<'_, Vec<String>> {
        Sql::read(self, |tx| async move {
            tx.query("SELECT name FROM @topics", &[]).await?.iter_mut().map(Row::text).collect()
        })
    }

    fn now(&self) -> Reply<'_, i64> {
        Sql::read(self, |tx| async move { Ok(tx.now) })
    }

    fn watch<'a>(&'a self, topic: &'a str) -> Reply<'a, Box<dyn Inbox>> {
        Reply::ready(Ok(Box::new(self.database.listen(TOPIC, topic))))
    }
}
