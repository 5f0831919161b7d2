//! What every backend accepts. It is checked before any of them is touched.

use std::time::Duration;

use crate::{Error, Result};

/// A name and a key together must fit PostgreSQL's index entry of 2,704 bytes.
const MAX_NAME_BYTES: usize = 512;
pub(crate) const MAX_KEY_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 16 << 20;
const MAX_MESSAGE_BYTES: usize = 1 << 20;
pub(crate) const MAX_BATCH_BYTES: usize = 256 << 20;
const MAX_BATCH_ITEMS: usize = 100_000;
/// A thousand years, which keeps every expiry exact in a Lua number.
const MAX_TTL: Duration = Duration::from_secs(1000 * 366 * 86_400);

#[cold]
fn too_large(what: &str, size: usize, most: usize) -> Error {
    Error::invalid(format!("{what} has {size} bytes, and the limit is {most}"))
}

#[inline]
fn at_most(what: &str, size: usize, most: usize) -> Result<()> {
    if size <= most { Ok(()) } else { Err(too_large(what, size, most)) }
}

/// The name of a topic, queue, channel, cursor or set of records.
#[inline]
pub(crate) fn name(name: &str) -> Result<()> {
    at_most("a name", name.len(), MAX_NAME_BYTES)?;
    if name.is_empty() || name.bytes().any(|byte| byte.is_ascii_control()) {
        Err(Error::invalid(format!("the name {name:?} is empty or has a control character")))
    } else {
        Ok(())
    }
}

#[inline]
pub(crate) fn key(key: &str) -> Result<()> {
    if key.is_empty() { Err(Error::invalid("a key or id must not be empty")) } else { record_key(key.as_bytes()) }
}

#[inline]
pub(crate) fn record_key(key: &[u8]) -> Result<()> {
    at_most("a key or id", key.len(), MAX_KEY_BYTES)
}

#[inline]
pub(crate) fn value(value: &[u8]) -> Result<()> {
    at_most("a value", value.len(), MAX_VALUE_BYTES)
}

#[inline]
pub(crate) fn message(message: &[u8]) -> Result<()> {
    at_most("a message", message.len(), MAX_MESSAGE_BYTES)
}

pub(crate) fn batch(items: usize, bytes: usize) -> Result<()> {
    if items > MAX_BATCH_ITEMS {
        return Err(Error::invalid(format!("a batch has {items} items, and the limit is {MAX_BATCH_ITEMS}")));
    }
    at_most("a batch", bytes, MAX_BATCH_BYTES)
}

/// A time to live in milliseconds, rounded up.
#[inline]
pub(crate) fn ttl(ttl: Duration) -> Result<i64> {
    if ttl.is_zero() || ttl > MAX_TTL {
        Err(Error::invalid(format!("a TTL must be above zero and at most 1,000 years, not {ttl:?}")))
    } else {
        Ok(ttl.as_secs() as i64 * 1000 + i64::from(ttl.subsec_nanos().div_ceil(1_000_000)))
    }
}

/// A count that every backend can take. No reply could hold more.
#[inline]
pub(crate) fn count(count: usize) -> usize {
    count.min(i32::MAX as usize)
}
