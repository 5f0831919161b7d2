//! Unpacks a stored group into the texts of its records, in the order in which they arrived.

use retide_core::internal::{Batch, Layout, Op};
use retide_formats::internal::StoredTexts;

use crate::format::v2::{Origin, RecordGroup, TextReader};

pub(super) struct Unpacked {
    pub origin: Origin,
    /// The records as the source read them.
    pub batch: Batch,
    /// The texts, which are in one piece unless a record was too long.
    pub pieces: Vec<Piece>,
}

pub(super) struct Piece {
    pub texts: StoredTexts,
    /// Whether it is one record of which only the start was kept. That start must not pass for a record.
    pub is_cut_short: bool,
}

impl Unpacked {
    /// `is_cut_short` is asked about the text of each unreadable record. `None` if the group has no texts,
    /// or is malformed.
    pub fn new(group: &RecordGroup, layout: &Layout, is_cut_short: impl Fn(&[u8]) -> bool) -> Option<Self> {
        let mut batch = Batch::new(layout);
        group.decode_into(&mut batch)?;
        let packed = group.texts.as_ref()?.unpack()?;
        let (origin, mut parsed) = TextReader::new(&packed)?;
        let known = |index| {
            let record = batch.draft(index);
            [record.id, record.key]
        };

        // The unreadable records are stored after the others.
        let mut unreadable = parsed.clone();
        if !origin.details.unreadable_after.is_empty() {
            unreadable.skip(batch.len())?;
        }
        let mut positions = origin.details.unreadable_after.iter().peekable();
        let mut pieces = Vec::new();
        let mut texts = StoredTexts::with_capacity(packed.len() + group.parsed_bytes() * 2);
        for index in 0..=batch.len() {
            while positions.next_if(|after| **after <= index).is_some() {
                let (line, text) = unreadable.next(["", ""])?;
                let write = |out: &mut Vec<u8>| {
                    out.extend_from_slice(&text);
                    Some(line)
                };
                if is_cut_short(&text) {
                    pieces.push(Piece { texts: std::mem::take(&mut texts), is_cut_short: false });
                    texts.push_with(write)?;
                    pieces.push(Piece { texts: std::mem::take(&mut texts), is_cut_short: true });
                } else {
                    texts.push_with(write)?;
                }
            }
            if index == batch.len() {
                break;
            }
            // A rename has no text of its own.
            if batch.is(index, Op::Rename) {
                parsed.next(known(index))?;
            } else {
                texts.push_with(|out| parsed.append_next(known(index), out))?;
            }
        }
        pieces.push(Piece { texts, is_cut_short: false });
        pieces.retain(|piece| piece.texts.records().next().is_some());
        Some(Self { origin, batch, pieces })
    }
}
