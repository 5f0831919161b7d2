//! Reads a Redis stream that others write.
//!
//! It sends only `XINFO` and `XRANGE`, with no script or transaction, so a user with just `+@read` can read a stream.

use std::fmt;

use redis::{Cmd, RedisResult, Value, cmd};

use super::connect;
use super::reply::{Fields, failure};
use super::router::Router;
use crate::store::within;
use crate::url::without_secrets;
use crate::{Error, Options, Result};

/// `XRANGE` limits only the number of entries, and blocks the server while it runs. So a page is read in steps of about
/// this many bytes, going by the size of the entries in the step before.
const STEP_BYTES: usize = 1 << 20;
const FIRST_STEP_ENTRIES: usize = 4;
const MAX_STEP_ENTRIES: usize = 256;

/// The `<ms>-<n>` of an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64, pub u64);

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// An entry's id, and its fields with their values.
pub type StreamEntry = (StreamId, Vec<(Vec<u8>, Vec<u8>)>);

/// How a stream is at one instant.
#[derive(Debug, Default)]
pub struct StreamInfo {
    /// The oldest entry that is still there.
    pub first: Option<StreamEntry>,
    /// The newest that was ever added.
    pub last: StreamId,
    /// How many were ever added, and how many of them are gone. Redis 6 does not say.
    pub added_and_removed: Option<(u64, u64)>,
    /// The newest that `XDEL` has deleted, or `0-0`. Redis 6 does not say.
    pub last_deleted: Option<StreamId>,
}

impl StreamInfo {
    /// The id of the oldest entry that is still there.
    pub fn first_id(&self) -> Option<StreamId> {
        self.first.as_ref().map(|(id, _)| *id)
    }
}

/// Consecutive entries.
#[derive(Debug, Default)]
pub struct StreamPage {
    /// In order.
    pub entries: Vec<StreamEntry>,
    /// Whether it ended at a limit, so that more entries may follow.
    pub is_full: bool,
}

/// The stream that a URL's `stream` parameter names.
pub struct Stream {
    router: Router,
    key: String,
}

fn optional_id(fields: &mut Fields<'_>) -> Result<Option<StreamId>> {
    let parse = |text: &str| text.split_once('-').and_then(|(ms, n)| Some(StreamId(ms.parse().ok()?, n.parse().ok()?)));
    fields.optional_text()?.map(|text| parse(&text).ok_or_else(|| fields.malformed())).transpose()
}

fn optional_entry(fields: &mut Fields<'_>) -> Result<Option<StreamEntry>> {
    let mut entry = fields.list()?;
    let Some(id) = optional_id(&mut entry)? else { return Ok(None) };
    Ok(Some((id, entry.list()?.each(|fields| Ok((fields.bytes()?, fields.bytes()?)))?)))
}

fn size_of((_, fields): &StreamEntry) -> usize {
    fields.iter().map(|(name, value)| name.len() + value.len()).sum()
}

impl Stream {
    /// It connects on the first read, and writes nothing.
    pub fn open(url: &str) -> Result<Self> {
        let (name, (options, mut url)) = (without_secrets(url), Options::new().with_parameters(url)?);
        let key = url.take("stream").filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| Error::invalid(format!("name the stream to read, as in {name}?stream=KEY")))?;
        Ok(Self { router: connect::router(url, &name, &options)?, key })
    }

    /// The stream's key.
    pub fn key(&self) -> &str {
        &self.key
    }

    async fn send(&self, command: &Cmd) -> Result<RedisResult<Value>> {
        let Router { name, timeout, .. } = &self.router;
        within(*timeout, name, self.router.send(&self.key, command)).await.map_err(|error| error.in_doubt_if(false))
    }

    fn list(&self, reply: RedisResult<Value>) -> Result<Fields<'_>> {
        let name = &self.router.name;
        match reply {
            Ok(value) => Fields::of(&self.key, value).list(),
            Err(error) if error.code() == Some("WRONGTYPE") => {
                Err(Error::invalid(format!("the key {:?} of {name} is not a stream", self.key)))
            }
            Err(error) => Err(failure(name, &self.key, &error).in_doubt_if(false)),
        }
    }

    /// `None` if the stream does not exist.
    pub async fn info(&self) -> Result<Option<StreamInfo>> {
        let mut fields = match self.send(cmd("XINFO").arg("STREAM").arg(&self.key)).await? {
            Err(error) if error.detail() == Some("no such key") => return Ok(None),
            reply => self.list(reply)?,
        };
        let mut info = StreamInfo::default();
        let (mut added, mut length) = (None, 0);
        while !fields.is_empty() {
            match &*fields.text()? {
                "length" => length = fields.unsigned()?,
                "entries-added" => added = Some(fields.unsigned()?),
                "last-generated-id" => info.last = optional_id(&mut fields)?.unwrap_or_default(),
                "max-deleted-entry-id" => info.last_deleted = optional_id(&mut fields)?,
                "first-entry" => info.first = optional_entry(&mut fields)?,
                _ => fields.skip(),
            }
        }
        info.added_and_removed = added.map(|added| (added, added.saturating_sub(length)));
        Ok(Some(info))
    }

    /// The entries after `after` and through `through`, until there are `max_entries` or about `max_bytes` of them.
    pub async fn read(
        &self,
        mut after: StreamId,
        through: StreamId,
        max_entries: usize,
        max_bytes: usize,
    ) -> Result<StreamPage> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        let mut step = FIRST_STEP_ENTRIES;
        while after < through {
            if entries.len() >= max_entries || bytes >= max_bytes {
                return Ok(StreamPage { entries, is_full: true });
            }
            let count = step.min(max_entries - entries.len());
            let mut command = cmd("XRANGE");
            command.arg(&self.key).arg(format!("({after}")).arg(through.to_string()).arg("COUNT").arg(count);
            let reply = self.list(self.send(&command).await?)?;
            let some = reply.each(|reply| optional_entry(reply)?.ok_or_else(|| reply.malformed()))?;
            let largest = some.iter().map(size_of).max().unwrap_or(0);
            step = (STEP_BYTES / largest.max(1)).clamp(1, MAX_STEP_ENTRIES.min(step * 4));
            bytes += some.iter().map(size_of).sum::<usize>();
            after = some.last().filter(|_| some.len() == count).map_or(through, |(last, _)| *last);
            entries.extend(some);
        }
        Ok(StreamPage { entries, is_full: false })
    }
}
