//! Windows-1252, which spreadsheets still save, and which nothing in a file announces.

use encoding_rs::WINDOWS_1252;

pub(super) const LEGACY_WARNING: &str = "this is not UTF-8, so it is read as Windows-1252; if it is in another \
    encoding, pass --encoding, but a table that has had this file will then count it again";
const MISFIT_WARNING: &str = "this has bytes that --encoding has no character for, so they are read as U+FFFD";

/// What the lines so far have shown of an input's encoding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Ascii,
    Legacy,
    /// Legacy text is almost never valid UTF-8 by chance, so one such line settles it for good.
    /// From then on an invalid line is damage, and is refused.
    Utf8,
    /// It was decoded as `--encoding` says, and every byte has fitted that so far.
    Given,
}

impl Encoding {
    /// Warns, once, of the first of `lines` in which decoding as `--encoding` says has lost a character.
    pub fn find_misfit(&mut self, lines: &[u8]) -> Option<(u32, &'static str)> {
        if *self != Self::Given {
            return None;
        }
        let at = memchr::memmem::find(lines, "\u{fffd}".as_bytes())?;
        *self = Self::Utf8;
        Some((super::count_lines(&lines[..at]), MISFIT_WARNING))
    }

    /// `lines` as UTF-8, if any of them had to be decoded, with the number of the first that was.
    pub fn decode(&mut self, lines: &[u8]) -> Option<(Vec<u8>, u32)> {
        if matches!(self, Self::Utf8 | Self::Given) || lines.is_ascii() {
            return None;
        }
        let (mut decoded, mut first) = (Vec::with_capacity(lines.len() + 64), None);
        for (line, nth) in lines.split_inclusive(|byte| *byte == b'\n').zip(0..) {
            if *self != Self::Utf8 && !line.is_ascii() {
                *self = if str::from_utf8(line).is_ok() { Self::Utf8 } else { Self::Legacy };
            }
            if *self == Self::Legacy && !line.is_ascii() {
                first.get_or_insert(nth);
                decoded.extend_from_slice(WINDOWS_1252.decode_without_bom_handling(line).0.as_bytes());
            } else {
                decoded.extend_from_slice(line);
            }
        }
        first.map(|first| (decoded, first))
    }
}
