//! Each rule of the ports, as a pure function. Only Redis says them again, in Lua.

use retide_core::latest::{self as core, decide};

use crate::latest::{Outcome, Status, Stored};
use crate::log::{Append, ArchiveInfo, TopicInfo};
use crate::{Error, Result};

/// About how much one read of the log may bring.
pub(crate) const PAGE_BYTES: u64 = 16 << 20;

/// Whether what expires at `expires_at`, or never, is still there.
#[inline]
pub fn is_live(expires_at: Option<i64>, now: i64) -> bool {
    expires_at.is_none_or(|expires_at| now < expires_at)
}

/// The decision table of latest state. `stored` is the live record of `key`.
#[inline]
pub fn transition(key: &str, stored: Option<&Stored>, incoming: &Stored) -> Result<Outcome> {
    let (previous, next) = (stored.map(Stored::mark), incoming.mark());
    let operations = stored.and_then(|stored| stored.operation.as_ref()).zip(incoming.operation.as_ref());
    let status = match operations.filter(|(held, new)| held.id == new.id) {
        Some((held, new)) if held == new && previous == Some(next) => Status::Replayed,
        Some((_, new)) => return Err(operation_conflict(key, &new.id)),
        None => match decide(previous.map(|mark| (mark.kind, mark.event_time)), (next.kind, next.event_time)) {
            core::Status::Refreshed => Status::Refreshed,
            core::Status::Stale => Status::Stale,
            core::Status::BlockedByTerminal => Status::BlockedByTerminal,
            _ => Status::Applied,
        },
    };
    Ok(Outcome::new(status, previous, next))
}

pub(crate) fn operation_conflict(key: &str, id: &str) -> Error {
    let cause = format!("operation {id:?} was already applied to {key:?} with other content");
    Error::new("operation-conflict", format!("{cause}; give each change its own operation id"))
}

/// A counter's total after adding `delta`.
#[inline]
pub fn add(key: &str, total: i64, delta: i64) -> Result<i64> {
    total.checked_add(delta).ok_or_else(|| overflow(key, delta))
}

pub(crate) fn overflow(key: &str, delta: i64) -> Error {
    Error::new("overflow", format!("adding {delta} would take counter {key:?} out of 64 bits, so nothing changed"))
}

/// A counter's total after reserving `amount`, if that fits.
#[inline]
pub fn reserve(total: i64, amount: i64, limit: i64) -> Option<i64> {
    total.checked_add(amount).filter(|total| *total <= limit)
}

/// A counter's total after a reservation expired. Nobody is there to be told of an overflow.
#[inline]
pub fn refund(total: i64, amount: i64) -> i64 {
    total.saturating_sub(amount)
}

/// The token after `last`. It keeps up with the clock, so that it grows even across a loss of the store's data.
#[inline]
pub fn next_token(last: u64, now: i64) -> u64 {
    (last + 1).max(now.clamp(0, (1 << 53) / 2000) as u64 * 1000)
}

/// Whether a call that names `token` may act on a lease whose token is `held`. A call without a token always may.
#[inline]
pub fn holds(held: u64, token: Option<u64>) -> bool {
    token.is_none_or(|token| token == held)
}

/// The topic, if it is still the one of this `id`.
pub(crate) fn same_topic<'a>(topic: &str, info: Option<&'a TopicInfo>, id: u64) -> Result<&'a TopicInfo> {
    info.filter(|info| info.id == id).ok_or_else(|| dropped(topic))
}

pub(crate) fn dropped(topic: &str) -> Error {
    Error::new("dropped", format!("topic {topic:?} was dropped, or its store lost it; open it anew"))
}

pub(crate) fn lost_race(topic: &str, expected: u64, last_seq: u64) -> Error {
    let cause = format!("topic {topic:?} ends at seq {last_seq}, not {expected}, so nothing was appended");
    Error::new("conflict", format!("{cause}; read what is new, and try again"))
}

/// The topic after `append`. The new entries end at its `last_seq`, and all have its `last_created_at`.
pub fn append(topic: &str, info: Option<&TopicInfo>, append: &Append<'_>, now: i64) -> Result<TopicInfo> {
    if let Some(id) = append.expected_id {
        same_topic(topic, info, id)?;
    }
    let mut info = info.cloned().unwrap_or(TopicInfo { id: append.new_id, last_created_at: now, ..Default::default() });
    if let Some(expected) = append.expected_last_seq.filter(|expected| *expected != info.last_seq) {
        return Err(lost_race(topic, expected, info.last_seq));
    }
    info.last_seq += append.entries.len() as u64;
    info.last_created_at = info.last_created_at.max(now);
    for size in append.entries.iter().map(|entry| entry.len() as u64) {
        info.appended_bytes += size;
        info.largest_entry = info.largest_entry.max(size);
    }
    Ok(info)
}

/// How many entries a read after `after` gives: none below the floor, and few if they may be large.
pub fn page_len(info: &TopicInfo, after: u64, limit: usize) -> usize {
    let held = if after < info.floor { 0 } else { info.last_seq.saturating_sub(after) };
    held.min((PAGE_BYTES / (info.largest_entry + 64)).max(1)).min(limit as u64) as usize
}

/// The floor after trimming `through` a seq. A topic that has an archive keeps what is not in it yet.
pub fn trim(topic: &str, info: Option<&TopicInfo>, id: u64, through: u64) -> Result<u64> {
    let info = same_topic(topic, info, id)?;
    Ok(through.min(info.archive.as_ref().map_or(info.last_seq, |archive| archive.through)).max(info.floor))
}

/// The topic with `archive` recorded, if its watermark is still `from`, and no trim has left a gap after it.
pub fn archive(
    topic: &str,
    info: Option<&TopicInfo>,
    id: u64,
    from: Option<u64>,
    archive: &ArchiveInfo,
) -> Result<TopicInfo> {
    let info = same_topic(topic, info, id)?;
    if info.archive.as_ref().map(|archive| archive.through) == from && info.floor <= archive.through {
        Ok(TopicInfo { archive: Some(archive.clone()), ..info.clone() })
    } else {
        Err(archive_moved(topic))
    }
}

pub(crate) fn archive_moved(topic: &str) -> Error {
    Error::new("conflict", format!("topic {topic:?} was archived or trimmed by another meanwhile; try again"))
}
