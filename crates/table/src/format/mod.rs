//! How a table is stored. `docs/storage.md` describes the same in prose.
//!
//! The types in [`v1`] and [`v2`] are frozen, and the rest of the crate works with live types that are free to change.
//! This module converts between the two. A new format gets a module beside those, and its own conversions here.

mod entry;
pub(crate) mod envelope;
mod origin;
mod texts;
pub(crate) mod v1;
pub(crate) mod v2;

use std::ops::Range;

pub(crate) use entry::{OpenedEntry, OverflowingBody, SealedEntry, fill_body, open_entry, seal_entry};
use retide_core::internal::{Batch, ID_OF_NO_EVENT};
use retide_formats::internal::TimeFormat;
use serde_bytes::ByteBuf;
pub(crate) use texts::{GroupTexts, RecordText};

use crate::commit::{Activity, CommitHeader};
use crate::{Reject, Summary};

impl v2::RecordGroup {
    /// Encodes some records of a batch, without their texts. It compresses them if they have `min_packed_bytes`.
    pub fn of(batch: &Batch, records: Range<usize>, min_packed_bytes: usize) -> Self {
        let uuids: Option<Vec<_>> = records.clone().map(|index| v2::pack_record_id(batch.id(index))).collect();
        let mut parsed = Vec::with_capacity(records.len() * 64);
        v1::encode_records_with(batch, records, uuids.is_none(), &mut parsed);
        let uuids = uuids.unwrap_or_default().into_flattened();
        Self { parsed: v2::Packed::new(parsed, min_packed_bytes), uuids, texts: None }
    }

    /// Adds its parsed records to a batch. `None` if they are malformed.
    pub fn decode_into(&self, batch: &mut Batch) -> Option<()> {
        let mut ids = String::with_capacity(self.uuids.len() / 16 * v2::UUID_LENGTH);
        for uuid in self.uuids.as_chunks().0 {
            v2::unpack_uuid(*uuid, &mut ids);
        }
        let each_id = self.uuids.as_chunks().0.iter().enumerate().map(|(nth, uuid)| {
            if *uuid == v2::NO_EVENT { ID_OF_NO_EVENT } else { &ids[nth * v2::UUID_LENGTH..][..v2::UUID_LENGTH] }
        });
        v1::decode_records_with(&self.parsed.unpack()?, each_id, batch)
    }

    /// The size of its parsed records, before they were compressed.
    pub fn parsed_bytes(&self) -> usize {
        self.parsed.unpacked_length() + self.uuids.len()
    }
}

impl From<TimeFormat> for v2::StoredTimeFormat {
    fn from(format: TimeFormat) -> Self {
        match format {
            TimeFormat::Ticks => Self::Ticks,
            TimeFormat::Iso => Self::Iso,
            TimeFormat::Named => Self::Named,
            TimeFormat::DayFirst => Self::DayFirst,
            TimeFormat::MonthFirst => Self::MonthFirst,
            TimeFormat::Serial => Self::Serial,
            TimeFormat::Pattern => Self::Pattern,
            TimeFormat::Epoch(nanoseconds) => Self::Epoch(nanoseconds),
        }
    }
}

impl From<v2::StoredTimeFormat> for TimeFormat {
    fn from(stored: v2::StoredTimeFormat) -> Self {
        match stored {
            v2::StoredTimeFormat::Ticks => Self::Ticks,
            v2::StoredTimeFormat::Iso => Self::Iso,
            v2::StoredTimeFormat::Named => Self::Named,
            v2::StoredTimeFormat::DayFirst => Self::DayFirst,
            v2::StoredTimeFormat::MonthFirst => Self::MonthFirst,
            v2::StoredTimeFormat::Serial => Self::Serial,
            v2::StoredTimeFormat::Pattern => Self::Pattern,
            v2::StoredTimeFormat::Epoch(nanoseconds) => Self::Epoch(nanoseconds),
        }
    }
}

impl From<&CommitHeader> for v1::Header {
    fn from(header: &CommitHeader) -> Self {
        Self {
            version: header.version,
            committed_at: header.committed_at,
            watermark: header.watermark,
            held_by: header.held_by.clone(),
            last_activity: header.last_activity.map(|activity| (activity.at, activity.watermark)),
            counts: header.summary.into(),
            live_events: header.live_events,
            live_rows: header.live_rows,
            final_rows: header.final_rows,
            longest_final_row: header.longest_final_row,
            work: header.work,
        }
    }
}

impl From<v1::Header> for CommitHeader {
    fn from(stored: v1::Header) -> Self {
        Self {
            version: stored.version,
            committed_at: stored.committed_at,
            watermark: stored.watermark,
            held_by: stored.held_by,
            last_activity: stored.last_activity.map(|(at, watermark)| Activity { at, watermark }),
            summary: stored.counts.summary(),
            live_events: stored.live_events,
            live_rows: stored.live_rows,
            final_rows: stored.final_rows,
            longest_final_row: stored.longest_final_row,
            work: stored.work,
            digest: None,
            entry_bytes: 0,
        }
    }
}

impl From<Summary> for v1::Counts {
    fn from(summary: Summary) -> Self {
        let Summary { applied, unchanged, stale, filtered, late, future, invalid, .. } = summary;
        Self { applied, unchanged, stale, filtered, late, future, invalid }
    }
}

impl v1::Counts {
    pub fn summary(self) -> Summary {
        let mut summary = Summary::default();
        summary.applied = self.applied;
        summary.unchanged = self.unchanged;
        summary.stale = self.stale;
        summary.filtered = self.filtered;
        summary.late = self.late;
        summary.future = self.future;
        summary.invalid = self.invalid;
        summary
    }
}

impl From<&Reject> for v1::Reject {
    fn from(reject: &Reject) -> Self {
        let Reject { version, input, line, reason, message, record, row } = reject.clone();
        Self { version, input, line, reason, message, record, row: ByteBuf::from(row) }
    }
}

impl From<v1::Reject> for Reject {
    fn from(stored: v1::Reject) -> Self {
        let v1::Reject { version, input, line, reason, message, record, row } = stored;
        Self { version, input, line, reason, message, record, row: row.into_vec() }
    }
}
