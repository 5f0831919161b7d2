//! The file format of the archive. `docs/storage.md` has the layout.

use xxhash_rust::xxh3::xxh3_128;

use super::Entry;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"RETIDESG";
const FORMAT: u16 = 1;
/// The most that every backend can count to. It leaves room for a reader to add to a seq.
const MAX_SEQ: u64 = i64::MAX as u64;

/// Consecutive entries of one topic: at least one.
pub(super) struct Segment {
    pub topic_id: u64,
    pub entries: Vec<Entry>,
}

pub(super) fn damaged(place: &str, fault: &str) -> Error {
    Error::new("damaged-segment", format!("the archive segment {place} {fault}; restore it from a copy"))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

impl Segment {
    pub fn first_seq(&self) -> u64 {
        self.entries[0].seq
    }

    pub fn last(&self) -> &Entry {
        &self.entries[self.entries.len() - 1]
    }

    pub fn entries_after(&self, after: u64, limit: usize) -> Vec<Entry> {
        self.entries[self.entries.partition_point(|entry| entry.seq <= after)..].iter().take(limit).cloned().collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        let header: [&[u8]; 4] =
            [MAGIC, &FORMAT.to_le_bytes(), &self.topic_id.to_le_bytes(), &self.first_seq().to_le_bytes()];
        let mut bytes = header.concat();
        for Entry { created_at, payload, .. } in &self.entries {
            bytes.extend(created_at.to_le_bytes().into_iter().chain((payload.len() as u32).to_le_bytes()));
            bytes.extend_from_slice(payload);
        }
        bytes.extend(xxh3_128(&bytes).to_le_bytes());
        bytes
    }

    /// Decodes what was found at `place`, which should start at `first_seq` of the topic `topic_id`.
    pub fn decode(bytes: &[u8], place: &str, topic_id: u64, first_seq: u64) -> Result<Self> {
        let intact = bytes.split_last_chunk().filter(|(body, sum)| xxh3_128(body).to_le_bytes() == **sum);
        let mut rest = intact
            .and_then(|(body, _)| body.strip_prefix(MAGIC))
            .ok_or_else(|| damaged(place, "fails its checksum"))?;
        if let Some(format) = take(&mut rest).map(u16::from_le_bytes).filter(|format| *format != FORMAT) {
            return Err(Error::newer_format(format_args!("the archive segment {place}"), format, FORMAT));
        }
        if [take(&mut rest), take(&mut rest)] != [topic_id, first_seq].map(|number| Some(number.to_le_bytes())) {
            return Err(damaged(place, "belongs to another topic or place"));
        }
        let mut entries = Vec::new();
        while entries.is_empty() || !rest.is_empty() {
            let header = take(&mut rest).map(i64::from_le_bytes).zip(take(&mut rest).map(u32::from_le_bytes));
            let entry = header.and_then(|(created_at, len)| Some((created_at, rest.split_off(..len as usize)?)));
            let (created_at, payload) = entry.ok_or_else(|| damaged(place, "is malformed"))?;
            let seq = first_seq.checked_add(entries.len() as u64).filter(|seq| *seq <= MAX_SEQ);
            entries.push(Entry::new(seq.ok_or_else(|| damaged(place, "is malformed"))?, created_at, payload.into()));
        }
        Ok(Self { topic_id, entries })
    }
}

/// Decodes a segment and encodes it again, for the fuzzer.
#[cfg(fuzzing)]
pub fn recode(bytes: &[u8], topic_id: u64, first_seq: u64) -> Result<Vec<u8>> {
    Segment::decode(bytes, "", topic_id, first_seq).map(|segment| segment.encode())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seqs_past_the_last_possible_are_malformed() {
        let decodes = |first_seq| {
            let bytes = Segment { topic_id: 1, entries: vec![Entry::new(first_seq, 0, Vec::new()); 2] }.encode();
            Segment::decode(&bytes, "", 1, first_seq).is_ok()
        };
        assert_eq!([MAX_SEQ - 1, MAX_SEQ, u64::MAX].map(decodes), [true, false, false]);
    }
}
