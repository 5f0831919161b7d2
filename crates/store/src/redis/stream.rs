//! Reads a Redis stream that others write.

use std::fmt;

use super::connect;
use super::reply::{Fields, failure};
use super::router::Router;
use super::script::script;
use crate::store::within;
use crate::url::without_secrets;
use crate::{Error, Options, Result};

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

/// Some entries, and the stream as it was at the same instant.
#[derive(Debug, Default)]
pub struct StreamPage {
    /// In order.
    pub entries: Vec<StreamEntry>,
    /// The oldest entry that is still there.
    pub first: Option<StreamId>,
    /// The newest that was ever added. It is `0-0` if the stream does not exist.
    pub last: StreamId,
    /// How many were ever added, and how many of them are gone. Redis 6 does not say.
    pub added_and_removed: Option<(u64, u64)>,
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

    /// The first `limit` entries after `after`, and through the whole millisecond `until`.
    pub async fn read(&self, after: StreamId, until: u64, limit: usize) -> Result<StreamPage> {
        let Router { name, timeout, .. } = &self.router;
        // As an end, a bare millisecond includes all its entries, where `<ms>-0` has only the first.
        let call = script!("stream_read").on(&self.key, &[]).arg(format!("({after}")).arg(until).arg(limit);
        let reply = within(*timeout, name, self.router.send(&self.key, &call.with_source())).await;
        let reply = reply.and_then(|reply| match reply {
            Err(error) if error.to_string().contains("WRONGTYPE") => {
                Err(Error::invalid(format!("the key {:?} of {name} is not a stream", self.key)))
            }
            reply => reply.map_err(|error| failure(name, &self.key, &error)),
        });
        let mut reply = Fields::of(&self.key, reply.map_err(|error| error.in_doubt_if(false))?).list()?;
        let entries = reply.list()?.each(|entries| {
            let mut entry = entries.list()?;
            let id = optional_id(&mut entry)?.unwrap_or_default();
            Ok((id, entry.list()?.each(|fields| Ok((fields.bytes()?, fields.bytes()?)))?))
        })?;
        let (first, last) = (optional_id(&mut reply)?, optional_id(&mut reply)?.unwrap_or_default());
        let counts = reply.optional_integer()?.zip(reply.optional_integer()?);
        let added_and_removed = counts.map(|(added, length)| (added as u64, (added - length) as u64));
        Ok(StreamPage { entries, first, last, added_and_removed })
    }
}
