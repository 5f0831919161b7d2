//! Unpacks a stored group into the texts of its records, in the order in which they arrived.

use retide_core::internal::{Batch, Layout, Op};
use retide_formats::internal::StoredTexts;

use crate::format::v2::{Origin, RecordGroup, TextReader};

pub(super) struct Unpacked {
    pub origin: Origin,
    /// The records as the source read them.
    pub batch: Batch,
    /// The texts, which are in one piece unless a record was too long or has been erased.
    pub pieces: Vec<Piece>,
}

pub(super) struct Piece {
    pub texts: StoredTexts,
    pub kind: PieceKind,
}

#[derive(Clone, Copy)]
pub(super) enum PieceKind {
    Whole,
    /// One record of which only the start was kept. That start must not pass for a record.
    CutShort,
    /// The parsed record at this index, whose text was erased. It still retracts the event that it once replaced.
    Erased(usize),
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
        let mut end_piece = |texts: &mut StoredTexts, kind| pieces.push(Piece { texts: std::mem::take(texts), kind });
        let mut texts = StoredTexts::with_capacity(packed.len() + group.parsed_bytes() * 2);
        for index in 0..=batch.len() {
            while positions.next_if(|after| **after <= index).is_some() {
                let (line, text) = unreadable.next(["", ""])?;
                let write = |out: &mut Vec<u8>| {
                    out.extend_from_slice(&text);
                    Some(line)
                };
                if is_cut_short(&text) {
                    end_piece(&mut texts, PieceKind::Whole);
                    texts.push_with(write)?;
                    end_piece(&mut texts, PieceKind::CutShort);
                } else {
                    texts.push_with(write)?;
                }
            }
            if index == batch.len() {
                break;
            }
            if batch.is(index, Op::Put) || !parsed.is_next_empty()? {
                texts.push_with(|out| parsed.append_next(known(index), out))?;
                continue;
            }
            // A rename has no text of its own, and neither has what an erasure left of a record.
            let (line, _) = parsed.next(known(index))?;
            if !batch.is(index, Op::Rename) && batch.names_an_event(index) {
                end_piece(&mut texts, PieceKind::Whole);
                texts.push_with(|_| Some(line))?;
                end_piece(&mut texts, PieceKind::Erased(index));
            }
        }
        end_piece(&mut texts, PieceKind::Whole);
        pieces.retain(|piece| piece.texts.records().next().is_some());
        Some(Self { origin, batch, pieces })
    }
}
