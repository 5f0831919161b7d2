//! Text with separators. A quote that is never properly closed costs its own line and no other.
//!
//! The `csv` crate is not used because it reads on through such a quote, and cannot say where a
//! record ends without parsing from the start of the file.

use std::borrow::Cow;
use std::ops::ControlFlow;

use memchr::{memchr, memchr2, memrchr};
use wide::u8x16;

use super::header::find_columns;
use super::run::{Kind, Lines, RUN, Span, first_stop};
use super::{Cell, Fault, Hint, MAX_RECORD_BYTES, Place, Visitor, Wanted, checked_text, count_lines};
use crate::Error;

/// The rows that were held up behind an unclosed quote are handed out in chunks of about this size.
pub(super) const ENOUGH_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Csv {
    pub separator: u8,
    pub header: Vec<String>,
    /// How many columns there are, up to the last that has a name.
    pub named: usize,
    /// For each wanted field, its column.
    pub columns: Vec<Option<usize>>,
    /// Whether the header has spaces around its separators, so that cells have too.
    pub padded: bool,
}

/// How a record ends, with its length.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Whole(usize),
    /// A quote on its last line is not closed properly.
    Broken(usize),
    /// Its end is yet to be read.
    Partial,
}

/// The end of the field that the quote at `open` starts. It is `Ok(None)` if that is yet to be read, and `Err` if the
/// quote is not closed properly.
fn quoted_end(bytes: &[u8], open: usize, separator: u8, ended: bool) -> Result<Option<usize>, ()> {
    let (mut at, more) = (open + 1, if ended || bytes.len() > MAX_RECORD_BYTES { Err(()) } else { Ok(None) });
    loop {
        let Some(quote) = memchr(b'"', &bytes[at..]).map(|found| at + found).filter(|&at| at < MAX_RECORD_BYTES) else {
            return more;
        };
        if bytes.get(quote + 1) == Some(&b'"') {
            at = quote + 2;
            continue;
        }
        let end = quote + 1 + bytes[quote + 1..].iter().take_while(|byte| matches!(byte, b' ' | b'\r')).count();
        return match bytes.get(end) {
            None if !ended => more,
            Some(&byte) if byte != separator && byte != b'\n' => Err(()),
            _ => Ok(Some(end)),
        };
    }
}

/// Finds the end of the record that starts `bytes`. A quote counts only at the start of a field.
pub(super) fn frame(bytes: &[u8], separator: u8, ended: bool) -> Frame {
    let mut at = 0;
    while let Some(found) = memchr2(b'"', b'\n', &bytes[at..]).map(|found| at + found) {
        if bytes[found] == b'\n' {
            return Frame::Whole(found + 1);
        }
        let opens = bytes[..found].iter().rfind(|byte| **byte != b' ').is_none_or(|byte| *byte == separator);
        at = match if opens { quoted_end(bytes, found, separator, ended) } else { Ok(Some(found + 1)) } {
            Ok(Some(end)) => end,
            Ok(None) => return Frame::Partial,
            Err(()) => {
                let line = memchr(b'\n', &bytes[found..]).map(|at| found + at + 1).or(ended.then_some(bytes.len()));
                return line.map_or(Frame::Partial, Frame::Broken);
            }
        };
    }
    if ended { Frame::Whole(bytes.len()) } else { Frame::Partial }
}

/// How many of `bytes` are whole records. It stops soon after [`ENOUGH_BYTES`].
pub(super) fn whole_records(bytes: &[u8], separator: u8, ended: bool) -> usize {
    let mut at = 0;
    while at < ENOUGH_BYTES {
        let ahead = &bytes[at..bytes.len().min(ENOUGH_BYTES)];
        at += memrchr(b'\n', &ahead[..memchr(b'"', ahead).unwrap_or(ahead.len())]).map_or(0, |found| found + 1);
        match frame(&bytes[at..], separator, ended) {
            Frame::Whole(len @ 1..) | Frame::Broken(len) => at += len,
            _ => break,
        }
    }
    at
}

/// The fields of a whole record.
pub(super) fn split(record: &str, separator: u8, padded: bool) -> impl Iterator<Item = Cow<'_, str>> {
    let mut rest = Some(record.trim_end_matches('\n').trim_end_matches('\r'));
    std::iter::from_fn(move || {
        let text = rest?;
        let open = text.bytes().position(|byte| byte != b' ').filter(|&at| text.as_bytes()[at] == b'"');
        let quoted = open.and_then(|open| Some(open..quoted_end(text.as_bytes(), open, separator, true).ok()??));
        let end = quoted.as_ref().map(|quoted| quoted.end).or_else(|| memchr(separator, text.as_bytes()));
        rest = end.and_then(|end| text.get(end + 1..));
        Some(match quoted.map(|quoted| text[quoted].trim_ascii_end()).map(|quoted| &quoted[1..quoted.len() - 1]) {
            Some(inner) if inner.contains('"') => inner.replace("\"\"", "\"").into(),
            Some(inner) => inner.into(),
            None if padded => text[..end.unwrap_or(text.len())].trim_matches(' ').into(),
            None => text[..end.unwrap_or(text.len())].into(),
        })
    })
}

impl Csv {
    pub fn new(wanted: &Wanted, header: &[String], separator: u8, padded: bool) -> Result<Self, Error> {
        let columns = find_columns(wanted, header)?;
        let named = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        Ok(Self { separator, named, header: header.to_vec(), columns, padded })
    }

    #[inline(never)]
    pub fn scan(&self, bytes: &[u8], wanted: usize, line: &mut u32, visitor: &mut impl Visitor) -> ControlFlow<()> {
        // An empty text makes the fast path decline every line.
        let is_simple = |text: &&str| text.len() <= MAX_RECORD_BYTES && !self.padded;
        let text = simdutf8::basic::from_utf8(bytes).ok().filter(is_simple).unwrap_or_default();
        let slot_of = |column| self.columns.iter().position(|wanted| *wanted == Some(column)).unwrap_or(wanted);
        let slots: Vec<usize> = (0..self.header.len()).map(slot_of).collect();
        // Two names may find one column, which the fast path gives to just one.
        let text = if slots.iter().filter(|slot| **slot < wanted).count() == self.columns.iter().flatten().count() {
            text
        } else {
            ""
        };
        let (mut lines, mut start) = (Lines::new(text, wanted), 0);
        while start < bytes.len() {
            start = lines.take(start, line, visitor, |lines| {
                lines.fill_by_line(|bytes, at, columns, row| self.plain_line(bytes, at, &slots, columns, row))
            })?;
            start = self.any_record(bytes, start, line, visitor)?;
        }
        ControlFlow::Continue(())
    }

    /// Fills a row of `columns` from an ordinary line, and gives the start of the next. `slots` has each field's
    /// column.
    #[inline(always)]
    fn plain_line(
        &self,
        bytes: &[u8],
        start: usize,
        slots: &[usize],
        columns: &mut [[Span; RUN]],
        row: usize,
    ) -> Option<usize> {
        // It may be blank, or a second header.
        let first = match *bytes.get(start..)? {
            [b'"', first, ..] | [first, ..] => first,
            [] => return None,
        };
        if first <= b' '
            || first == self.separator
            || matches!(first, b'"' | 0xef)
            || self.starts_like_header(&bytes[start..])
        {
            return None;
        }
        let separators = u8x16::splat(self.separator);
        // Line breaks and NUL are among the controls up to CR. A tab in a field just takes the general path.
        let specials = |block: u8x16| block.min(u8x16::splat(b'\r')).simd_eq(block) | block.simd_eq(u8x16::splat(b'"'));
        let field = |at: usize| {
            let stop = first_stop(bytes, at, |block| (specials(block) | block.simd_eq(separators)).to_bitmask())?;
            if bytes[stop] != b'"' {
                return Some((Span::new(Kind::Loose, at..stop), stop));
            }
            let close = first_stop(bytes, at + 1, |block| specials(block).to_bitmask())?;
            (stop == at && bytes[close] == b'"').then_some((Span::new(Kind::Loose, at + 1..close), close + 1))
        };
        let ((&last, others), mut at) = (slots.split_last()?, start);
        for &slot in others {
            let (span, end) = field(at).filter(|(_, end)| bytes.get(*end) == Some(&self.separator))?;
            (columns[slot][row], at) = (span, end + 1);
        }
        (columns[last][row], at) = field(at)?;
        match bytes.get(at..)? {
            [b'\n', ..] => Some(at + 1),
            [b'\r', b'\n', ..] => Some(at + 2),
            _ => None,
        }
    }

    #[inline(always)]
    fn starts_like_header(&self, line: &[u8]) -> bool {
        let (line, name) = (line.strip_prefix(b"\"").unwrap_or(line), self.header[0].as_bytes());
        line.first() == name.first() && line.starts_with(name)
    }

    /// Reads the record at `start`, whatever it is like, and gives the start of the next.
    #[inline(never)]
    fn any_record(
        &self,
        bytes: &[u8],
        start: usize,
        line: &mut u32,
        visitor: &mut impl Visitor,
    ) -> ControlFlow<(), usize> {
        let framed = frame(&bytes[start..], self.separator, true);
        let end = if let Frame::Whole(len) | Frame::Broken(len) = framed { start + len } else { bytes.len() };
        let place = Place::new(*line, start..end);
        *line += count_lines(&bytes[start..end]).max(1);
        let Some(text) = checked_text(bytes, place, visitor) else { return ControlFlow::Continue(end) };
        if !matches!(framed, Frame::Whole(_)) {
            visitor.fault(
                place,
                Fault::malformed(r#"a quote is not closed; close it, and write a quote inside quotes as "", not \""#),
            );
            return ControlFlow::Continue(end);
        }
        let mut all = split(text, self.separator, self.padded);
        let fields: Vec<Cow<str>> = all.by_ref().take(self.header.len()).collect();
        let mut extra = 0;
        let mut has_extra_value = false;
        for field in all {
            extra += 1;
            has_extra_value |= !field.trim_ascii().is_empty();
        }
        let width = self.named;
        if has_extra_value {
            let (count, separator) = (fields.len() + extra, char::from(self.separator));
            let message =
                format!("the row has {count} fields and the header {width}; quote a value that holds {separator:?}");
            visitor.fault(place, Fault::malformed(message));
        } else if fields.iter().any(|field| !field.trim_ascii().is_empty())
            && fields.iter().map(|field| field.trim_ascii()).ne(&self.header)
        {
            let is_like_row = |line: &str| line.bytes().filter(|byte| *byte == self.separator).count() + 1 >= width;
            if *line > place.line + 1 && text.lines().all(is_like_row) {
                let lines = *line - place.line;
                visitor.doubt(
                    "quotes",
                    place,
                    &format!("a quoted field spans {lines} lines that each look like a row; check its quotes"),
                );
            }
            if extra > 0 {
                visitor.doubt(
                    "ragged",
                    place,
                    "the row has more fields than the header, all empty; check that no value has lost its quotes",
                );
            }
            let cell = |column: &Option<usize>| {
                column.and_then(|at| fields.get(at)).map_or(Cell::Missing, |text| Cell::Loose(text))
            };
            let hint = if fields.len() < width { Hint::Short(fields.len() as u32, width as u32) } else { Hint::None };
            visitor.record(&self.columns.iter().map(cell).collect::<Vec<_>>(), hint, place)?;
        }
        ControlFlow::Continue(end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Default)]
    struct Log(Vec<String>);

    impl Visitor for Log {
        fn record(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, place: Place) -> ControlFlow<()> {
            self.0.push(format!("{} {cells:?} {hint:?}", place.line));
            ControlFlow::Continue(())
        }

        fn fault(&mut self, place: Place, fault: Fault) {
            self.0.push(format!("{} {}", place.line, fault.message));
        }
    }

    fn csv() -> Csv {
        Csv {
            separator: b',',
            header: vec!["a".into(), "b".into()],
            named: 2,
            columns: vec![Some(1), None, Some(0)],
            padded: false,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_quick_way_and_any_cut_agree_with_the_general_way(
            pieces in prop::collection::vec(prop::sample::select(&["a", "b", "é", ",", ",", "\n", "\r\n", "\r", "\u{a0}", "\"", "\"x\"", " ", "1,2\n"][..]), 0..60),
            read in any::<prop::sample::Index>(),
        ) {
            let text = pieces.concat();
            let (bytes, mut general, mut line, mut start) = (text.as_bytes(), Log::default(), 0, 0);
            while start < bytes.len() {
                start = csv().any_record(bytes, start, &mut line, &mut general).continue_value().unwrap();
            }
            let (mut chunked, mut line) = (Log::default(), 0);
            let (first, second) = bytes.split_at(whole_records(&bytes[..read.index(bytes.len() + 1)], b',', false));
            for chunk in [first, second] {
                let _ = csv().scan(chunk, 3, &mut line, &mut chunked);
            }
            prop_assert_eq!(chunked.0, general.0);
        }
    }
}
