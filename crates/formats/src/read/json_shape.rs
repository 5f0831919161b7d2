//! The quickest way through NDJSON: a line that differs from a known one only in its values.
//!
//! All that lies between two values is one comparison, the quotes around them included.

use wide::u8x16;

use super::json_token::{any_number_end, short_integer, string_stop, string_stops};
use super::run::{Kind, RUN, Span, window};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    /// The next step goes on with fixed text, or the line has ended.
    None,
    /// Its closing quote starts the next step.
    String,
    /// A number, `true`, `false` or `null`.
    Bare,
}

/// Up to 16 bytes of fixed text, and then a value.
struct Step {
    fixed: u8x16,
    /// A bit for each byte that is not part of it.
    unused: u32,
    len: u32,
    slot: u32,
    value: Value,
}

/// With no steps, it fits no line.
#[derive(Default)]
pub(super) struct Shape {
    steps: Vec<Step>,
}

/// The span and the end of a value that is not a string.
#[inline(never)]
fn bare(bytes: &[u8], at: usize) -> Option<(Span, usize)> {
    if let Some(end) = any_number_end(bytes, at) {
        return Some((Span::new(Kind::Number, at..end), end));
    }
    match bytes.get(at..)? {
        [b'n', b'u', b'l', b'l', ..] => Some((Span::new(Kind::Null, at..at), at + 4)),
        [b't', b'r', b'u', b'e', ..] => Some((Span::new(Kind::Text, at..at + 4), at + 4)),
        [b'f', b'a', b'l', b's', b'e', ..] => Some((Span::new(Kind::Text, at..at + 5), at + 5)),
        _ => None,
    }
}

impl Shape {
    /// Takes the shape of a valid line at `at`, unless it has an escape, an object or a list. `lead` gives the end of
    /// what comes before a value, and the value's slot if it is one of those `wanted`, or `None` at the line's end.
    pub fn learn(
        &mut self,
        bytes: &[u8],
        at: usize,
        wanted: usize,
        lead: impl Fn(usize) -> Option<(usize, Option<u32>)>,
    ) {
        self.steps.clear();
        let (mut fixed_from, mut at) = (at, at);
        while let Some((start, slot)) = lead(at) {
            let Some(slot) = slot.map(|slot| slot.min(wanted as u32)) else {
                return self.add(&bytes[fixed_from..start], 0, Value::None);
            };
            let (value, from, end) = match bytes[start] {
                b'"' => (Value::String, start + 1, string_stop(bytes, start + 1).filter(|&stop| bytes[stop] == b'"')),
                _ => (Value::Bare, start, bare(bytes, start).map(|(_, end)| end)),
            };
            let Some(end) = end else { break };
            self.add(&bytes[fixed_from..from], slot, value);
            (fixed_from, at) = (end, end + usize::from(value == Value::String));
        }
        self.steps.clear();
    }

    fn add(&mut self, fixed: &[u8], slot: u32, value: Value) {
        for (nth, piece) in fixed.chunks(16).enumerate() {
            let mut padded = [0; 16];
            padded[..piece.len()].copy_from_slice(piece);
            let (len, value) = (piece.len() as u32, if 16 * (nth + 1) < fixed.len() { Value::None } else { value });
            self.steps.push(Step { fixed: u8x16::from_array(padded), unused: u32::MAX << len, len, slot, value });
        }
    }

    /// Fills the rows of `columns` from `first_row` on, from the lines at `starts`. It stops at the first line that
    /// does not fit, and returns how many did.
    ///
    /// Within a line, each step must wait for the one before. So a step is taken in all the lines before the next is,
    /// which lets the processor work on several lines at once.
    #[inline(never)]
    pub fn fit(&self, bytes: &[u8], starts: &[u32], columns: &mut [[Span; RUN]], first_row: usize) -> usize {
        let mut rows = if self.steps.is_empty() { 0 } else { starts.len() };
        let mut places = [0; RUN];
        places[..rows].copy_from_slice(&starts[..rows]);
        for step in &self.steps {
            let (places, spans) = (&mut places[..rows], &mut columns[step.slot as usize][first_row..]);
            rows = match step.value {
                Value::String => step.take(bytes, places, spans, |start, value, span| {
                    let end = match string_stops(u8x16::from_array(*value.first_chunk()?)) {
                        0 => string_stop(bytes, start + 16)?,
                        stops => start + stops.trailing_zeros() as usize,
                    };
                    *span = Span::new(Kind::Text, start..end);
                    Some(end)
                }),
                Value::Bare => step.take(bytes, places, spans, |start, value, span| {
                    let (found, end) = match short_integer(value) {
                        Some(digits) => (Span::new(Kind::Number, start..start + digits), start + digits),
                        None => bare(bytes, start)?,
                    };
                    *span = found;
                    Some(end)
                }),
                Value::None => step.take(bytes, places, spans, |start, _, _| Some(start)),
            };
        }
        rows
    }
}

impl Step {
    /// Moves each of `places` past this step, until one does not fit, and returns how many did. `read_value` gets the
    /// start of a value and its first bytes. It sets the value's span, and returns its end.
    #[inline(never)]
    fn take(
        &self,
        bytes: &[u8],
        places: &mut [u32],
        spans: &mut [Span],
        read_value: impl Fn(usize, &[u8; 17], &mut Span) -> Option<usize>,
    ) -> usize {
        let len = self.len as usize % 32;
        let pass = |at: usize, span: &mut Span| {
            let ahead: &[u8; 48] = window(bytes, at)?;
            if u8x16::from_array(*ahead.first_chunk()?).simd_eq(self.fixed).to_bitmask() | self.unused != u32::MAX {
                return None;
            }
            read_value(at + len, ahead[len..].first_chunk()?, span)
        };
        for (row, (place, span)) in places.iter_mut().zip(spans).enumerate() {
            let Some(end) = pass(*place as usize, span) else { return row };
            *place = end as u32;
        }
        places.len()
    }
}
