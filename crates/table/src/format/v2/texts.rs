//! The records of a group as they were written.
//!
//! An [`Origin`] comes first. Then there is a text for each parsed record of the group, in order, and then one for each
//! record that could not be read. The parsed record has the id and the key already, and a random id does not compress,
//! so those two are cut out of the text wherever they appear in it unchanged.

use serde::{Deserialize, Serialize};

use crate::format::v1::{append, take};

/// Cutting out anything shorter saves nothing.
const MIN_CUT_BYTES: usize = 4;

/// What is needed to parse a group's texts again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The name of the file, stream or post.
    pub input: String,
    pub syntax: Syntax,
    /// The input flags that took the place of the job's, as a JSON object. It is empty if there were none.
    pub options: String,
    /// How the time and the revision were found to be written, and then whether each number has a decimal comma.
    /// Other groups of the input may have decided these, so this group alone might not show them.
    pub time: Option<StoredTimeFormat>,
    pub revision: Option<StoredTimeFormat>,
    pub decimal_commas: Vec<Option<bool>>,
    pub details: OriginDetails,
}

/// What only another job needs, which may read other fields, or records that this one could not.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OriginDetails {
    /// For each unreadable record, how many parsed records come before it. Line numbers cannot show that, since all the
    /// records of a JSON document may be on one line.
    pub unreadable_after: Vec<usize>,
    /// Whether CSV has spaces around its separators.
    pub is_padded: bool,
    /// Whether the input's name is a path through folders whose names are fields.
    pub has_partitions: bool,
    /// For [`Syntax::Columns`], whether the rows are those of a sheet, and their columns.
    pub is_sheet: bool,
    pub columns: Vec<(String, StoredColumnKind)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum StoredColumnKind {
    Plain,
    Time,
    Map,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StoredTimeFormat {
    Ticks,
    /// Numbers since the epoch, of this many nanoseconds each.
    Epoch(i64),
    Iso,
    Named,
    DayFirst,
    MonthFirst,
    Serial,
    Pattern,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Syntax {
    Csv {
        separator: u8,
        header: Vec<String>,
    },
    Ndjson,
    Json,
    Debezium,
    AccessLog,
    /// Rows of Parquet or Arrow, each as a JSON object.
    Columns,
    /// Retractions that `retract` made. Each text is the id of an event.
    Retractions,
}

/// It is followed by the text that is left after the cuts.
#[derive(Serialize, Deserialize)]
struct TextHead {
    /// It comes first because the rest seldom changes, and so compresses together with the start of the text.
    length: usize,
    /// Its line minus that of the text before.
    line_step: i64,
    /// Where the id was cut out, and then where the key was cut out of what was left.
    cuts: [Option<usize>; 2],
}

pub(crate) struct TextWriter {
    out: Vec<u8>,
    line: u64,
    /// Where the last cuts were. Most records are shaped like the one before, so those places are tried first.
    likely_cuts: [usize; 2],
    text: Vec<u8>,
}

impl TextWriter {
    pub fn new(origin: &Origin, capacity: usize) -> Self {
        let mut out = Vec::with_capacity(capacity);
        append(origin, &mut out);
        Self { out, line: 0, likely_cuts: [0; 2], text: Vec::new() }
    }

    /// Adds a record's text. `known` is the id and the encoded key of its parsed record, or else empty.
    pub fn push(&mut self, line: u64, text: &[u8], known: [&str; 2]) {
        self.text.clear();
        self.text.extend_from_slice(text);
        let cuts = [self.cut(0, known[0].as_bytes()), self.cut(1, known[1].as_bytes())];
        let head = TextHead { length: self.text.len(), line_step: line.wrapping_sub(self.line) as i64, cuts };
        append(&head, &mut self.out);
        self.out.extend_from_slice(&self.text);
        self.line = line;
    }

    fn cut(&mut self, nth: usize, piece: &[u8]) -> Option<usize> {
        if piece.len() < MIN_CUT_BYTES {
            return None;
        }
        let likely = self.likely_cuts[nth];
        let is_as_before = self.text.get(likely..).is_some_and(|rest| rest.starts_with(piece));
        let at = if is_as_before { likely } else { memchr::memmem::find(&self.text, piece)? };
        self.text.drain(at..at + piece.len());
        self.likely_cuts[nth] = at;
        Some(at)
    }

    pub fn finish(self) -> Vec<u8> {
        self.out
    }
}

/// Reads what a [`TextWriter`] wrote. Its methods give `None` if that is malformed.
#[derive(Clone)]
pub(crate) struct TextReader<'a> {
    bytes: &'a [u8],
    line: u64,
}

impl<'a> TextReader<'a> {
    pub fn new(mut bytes: &'a [u8]) -> Option<(Origin, Self)> {
        let origin = take(&mut bytes)?;
        Some((origin, Self { bytes, line: 0 }))
    }

    /// Whether the next record has no text.
    pub fn is_next_empty(&self) -> Option<bool> {
        let TextHead { length, cuts, .. } = take(&mut { self.bytes })?;
        Some(length == 0 && cuts == [None; 2])
    }

    /// Passes over some records.
    pub fn skip(&mut self, records: usize) -> Option<()> {
        for _ in 0..records {
            let TextHead { length, line_step, .. } = take(&mut self.bytes)?;
            self.bytes = self.bytes.get(length..)?;
            self.line = self.line.wrapping_add_signed(line_step);
        }
        Some(())
    }

    /// The next record's line and text. `known` must be what it was written with.
    pub fn next(&mut self, known: [&str; 2]) -> Option<(u64, Vec<u8>)> {
        let mut text = Vec::new();
        Some((self.append_next(known, &mut text)?, text))
    }

    /// The line and the text of each record that could not be read. The reader must be past the parsed records.
    pub fn unreadable_texts(mut self) -> Option<Vec<(u64, Vec<u8>)>> {
        let mut texts = Vec::new();
        while !self.bytes.is_empty() {
            texts.push(self.next(["", ""])?);
        }
        Some(texts)
    }

    /// Appends the next record's text to `out`, and returns its line.
    pub fn append_next(&mut self, known: [&str; 2], out: &mut Vec<u8>) -> Option<u64> {
        let TextHead { length, line_step, cuts } = take(&mut self.bytes)?;
        let start = out.len();
        out.extend_from_slice(self.bytes.split_off(..length)?);
        for (cut, piece) in cuts.into_iter().zip(known).rev() {
            if let Some(cut) = cut {
                let end = out.len();
                let at = start.checked_add(cut).filter(|at| *at <= end)?;
                out.resize(end + piece.len(), 0);
                out.copy_within(at..end, at + piece.len());
                out[at..at + piece.len()].copy_from_slice(piece.as_bytes());
            }
        }
        self.line = self.line.wrapping_add_signed(line_step);
        Some(self.line)
    }
}
