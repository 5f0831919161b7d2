//! Works out what a stream lost before it was read.
//!
//! Redis 7 counts the entries that were ever added to a stream. A range's `ordinal` is how many of those are accounted
//! for, by having been read, skipped or reported. So once the newest entry has been reached, the rest were lost.

use retide_store::internal::{StreamEntry, StreamId, StreamInfo};
use xxhash_rust::xxh3::xxh3_64;

use super::{id, pair};
use crate::format::envelope;
use crate::format::v1::StreamRange;
use crate::format::v2::positions::StreamDetails;

/// Extends a range through the id `through`, over `read` entries. It returns a message if others are missing there.
pub(super) fn extend(
    range: &mut StreamRange,
    through: StreamId,
    read: &[StreamEntry],
    info: &StreamInfo,
) -> Option<String> {
    let before = *range;
    let end = id(before.through);
    let count = read.len() as u64;
    let is_at_newest = through == info.last;
    let is_end_gone = info.first_id().map_or(info.last > end, |first| first > end);
    let is_newest_gone = is_at_newest && through > end && read.last().is_none_or(|(last, _)| *last != through);
    let deleted = info.last_deleted.filter(|deleted| end < *deleted && *deleted <= through);
    let deleted = deleted.or(is_newest_gone.then_some(through));

    range.through = pair(through);
    range.ordinal = match info.added_and_removed {
        Some((added, _)) if is_at_newest => Some(added),
        Some((_, removed)) if is_end_gone => Some(removed + count),
        _ => before.ordinal.map(|ordinal| ordinal + count + u64::from(deleted.is_some())),
    };
    let is_counted = info.added_and_removed.is_some() && (is_at_newest || is_end_gone);
    let may_be_trimmed = match info.added_and_removed {
        Some((_, removed)) => is_end_gone && removed > 0,
        // Redis 6 does not count entries, so on a first read there is no sign of a loss.
        None => is_end_gone && before.after != before.through,
    };
    let what = match before.ordinal.zip(range.ordinal).filter(|_| is_counted) {
        Some((known, now)) if now == known + count => return None,
        Some((known, now)) if now > known + count => format!("{} entries after {end} were", now - known - count),
        Some(_) => format!("entries after {end} may have been"),
        None if may_be_trimmed => format!("entries after {end} may have been"),
        None => format!("the entry {}, and perhaps others after {end}, were", deleted?),
    };
    Some(format!("{what} trimmed or deleted from the stream before they were read"))
}

/// The digest of the first entry that was ever added, if that is still there.
fn origin(info: &StreamInfo) -> Option<u64> {
    let (first, fields) = info.first.as_ref().filter(|_| matches!(info.added_and_removed, Some((_, 0))))?;
    Some(xxh3_64(&envelope::encode(&(pair(*first), fields))))
}

/// What became of a stream that no longer has the history that was read.
pub(super) enum Break {
    /// It has been made anew, so all its entries are new.
    Recreated,
    /// It may be an older state of the same stream, whose entries the table has had.
    RolledBack,
}

impl StreamDetails {
    /// Takes note of a stream that exists.
    pub(super) fn observe(&mut self, info: &StreamInfo) {
        self.origin = self.origin.or_else(|| origin(info));
        self.last = pair(info.last);
        self.added_and_removed = info.added_and_removed;
        self.is_missing = false;
    }

    /// Compares a stream that exists with how it was, and with the `ranges` that were read of it.
    pub(super) fn find_break(&self, ranges: &[StreamRange], info: &StreamInfo) -> Option<Break> {
        let newest = ranges.iter().rfind(|range| range.after != range.through)?;
        let origin = origin(info);
        let has_other_origin = origin.zip(self.origin).is_some_and(|(now, before)| now != before);
        let has_lower_ids = pair(info.last) < self.last.max(newest.through);
        let has_lower_counts = info.added_and_removed.is_some_and(|(added, removed)| {
            // If all that was read is gone, then at least that many entries have been removed.
            let is_all_gone = info.first_id().is_none_or(|first| pair(first) > newest.through);
            let (added_before, removed_before) = self.added_and_removed.unwrap_or_default();
            let least_removed = removed_before.max(newest.ordinal.filter(|_| is_all_gone).unwrap_or(0));
            added < added_before || removed < least_removed
        });
        if !has_other_origin && !has_lower_ids && !has_lower_counts {
            return None;
        }
        // Without both origins nothing shows that it is another stream, whose entries would all be new.
        Some(if has_other_origin { Break::Recreated } else { Break::RolledBack })
    }
}
