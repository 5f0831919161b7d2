//! A scanner for NDJSON that expects each line to be like the one before.
//!
//! It first tries the whole [`Shape`] of an earlier line. Failing that, it goes field by field. Between two values
//! comes a *lead*, such as `,"key":`. If that is the lead that the last line had there, one comparison passes it.
//! Whatever the scanner is not sure of, it leaves to the full parser.

use std::ops::ControlFlow;

use jiter::Jiter;
use wide::u8x16;

use super::json_full::{Paths, nests_deeper_than};
use super::json_shape::Shape;
use super::json_token::{digit_bits, number_end, string_stop, string_stops};
use super::run::{Lines, Span, block};
use super::{Cell, Hint, MAX_NESTING, MAX_RECORD_BYTES, Place, Visitor, checked_text};

/// After this many lines in a row that do not fit the shape, it is not tried until it has been learned again.
const MAX_MISFITS: u32 = 4;
const UNWANTED: u32 = u32::MAX;
/// The lead that closes the line.
const END: u32 = u32::MAX - 1;
/// The key of an object that has wanted fields inside.
const NESTED: u32 = u32::MAX - 2;

#[derive(Clone, Copy)]
struct Lead {
    bytes: u8x16,
    /// A bit for each of its bytes. For a lead that is too long to compare, a bit that never matches.
    mask: u32,
    len: u32,
    slot: u32,
}

const NO_LEAD: Lead = Lead { bytes: u8x16::splat(0), mask: 1 << 16, len: 0, slot: UNWANTED };

struct Scanner<'a> {
    paths: &'a Paths,
    leads: [Lead; 64],
    /// By a key's length and first byte: whether it may be wanted.
    likely: [u64; 32],
    /// Set for a line now and then, so that a new shape that lasts is learned whole.
    is_learning: bool,
    shape: Shape,
    /// How many lines in a row the shape did not fit.
    misfits: u32,
}

#[inline(never)]
pub(super) fn scan(bytes: &[u8], paths: &Paths, line: &mut u32, visitor: &mut impl Visitor) -> ControlFlow<()> {
    // An empty text makes the scanner decline every line.
    let text = simdutf8::basic::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_RECORD_BYTES).unwrap_or_default();
    let mut scanner = Scanner::new(paths);
    let mut cells = vec![Cell::Missing; paths.names.len()];
    let (mut lines, mut start) = (Lines::new(text, cells.len()), 0);
    while start < bytes.len() {
        if scanner.misfits < MAX_MISFITS {
            let before = start;
            start = lines.take(start, line, visitor, |lines| {
                lines.fill_by_group(|bytes, starts, columns, row| scanner.shape.fit(bytes, starts, columns, row))
            })?;
            scanner.misfits = if start == before { scanner.misfits + 1 } else { 1 };
        }
        scanner.is_learning = line.is_multiple_of(32);
        *line += 1;
        if let Some(end) = scanner.line(text, start, &mut cells) {
            if scanner.is_learning && scanner.misfits >= MAX_MISFITS {
                scanner.learn(bytes, start);
                lines.columns.iter_mut().for_each(|column| column.fill(Span::default()));
            }
            visitor.record(&cells, Hint::None, Place::new(*line - 1, start..end))?;
            start = end;
            continue;
        }
        let end = memchr::memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |at| start + at + 1);
        let place = Place::new(*line - 1, start..end);
        if let Some(text) = checked_text(bytes, place, visitor) {
            paths.visit(text, place, visitor)?;
        }
        start = end;
    }
    ControlFlow::Continue(())
}

#[inline(always)]
fn past_spaces(bytes: &[u8], mut at: usize) -> Option<(usize, u8)> {
    loop {
        match *bytes.get(at)? {
            b' ' | b'\t' | b'\r' => at += 1,
            byte => return Some((at, byte)),
        }
    }
}

/// The closing quote of a lead that is `,"key":` with no space in or after it.
#[inline(always)]
fn compact_lead(bytes: &[u8], at: usize) -> Option<usize> {
    let stop = string_stop(bytes, at + 2).filter(|_| bytes[at..at + 2] == *b",\"")?;
    matches!(bytes.get(stop..stop + 3)?, [b'"', b':', b'!'..=b'~']).then_some(stop)
}

/// The end of any value that nobody wants, within its line.
#[inline(never)]
fn skip(bytes: &[u8], at: usize) -> Option<usize> {
    let mut json = Jiter::new(&bytes[at..]);
    json.next_skip().ok()?;
    let value = &bytes[at..at + json.current_index()];
    (!value.contains(&b'\n') && nests_deeper_than(MAX_NESTING - 1, value).is_none()).then_some(at + value.len())
}

impl<'a> Scanner<'a> {
    fn new(paths: &'a Paths) -> Self {
        let mut likely = [0; 32];
        for name in paths.names.iter().map(String::as_bytes) {
            for len in (0..=name.len()).filter(|&len| name.get(len).is_none_or(|byte| *byte == b'.')) {
                likely[len % 32] |= 1 << (name[..len].first().unwrap_or(&b'"') % 64);
            }
        }
        Self { paths, leads: [NO_LEAD; 64], likely, is_learning: true, shape: Shape::default(), misfits: MAX_MISFITS }
    }

    /// Takes the shape of a line that [`Self::line`] has passed.
    fn learn(&mut self, bytes: &[u8], start: usize) {
        let mut shape = std::mem::take(&mut self.shape);
        let lead = |at| match self.read_lead(bytes, at, at == start)? {
            (_, NESTED) => None,
            (end, slot) => Some((end, (slot != END).then_some(slot))),
        };
        shape.learn(bytes, start, self.paths.names.len(), lead);
        (self.shape, self.misfits) = (shape, 0);
    }

    /// Fills `cells` from the line at `at`, and gives the start of the next.
    #[inline(always)]
    fn line<'t>(&mut self, text: &'t str, mut at: usize, cells: &mut [Cell<'t>]) -> Option<usize> {
        let bytes = text.as_bytes();
        cells.fill(Cell::Missing);
        let (mut nth, mut misses) = (0, 0);
        loop {
            let (ahead, lead) = (block(bytes, at)?, &mut self.leads[nth.min(63)]);
            let slot = if ahead.simd_eq(lead.bytes).to_bitmask() & lead.mask == lead.mask {
                at += lead.len as usize;
                lead.slot
            } else {
                misses += 1;
                // Once the line is plainly in another order, what nobody wants is passed without learning it.
                while misses > 2
                    && !self.is_learning
                    && let Some(end) = self.pass_unwanted(bytes, at)
                {
                    at = end;
                }
                let ahead = block(bytes, at)?;
                let (end, slot) = self.read_lead(bytes, at, nth == 0)?;
                let len = (end - at) as u32;
                self.leads[nth.min(63)] =
                    Lead { bytes: ahead, mask: if len <= 16 { (1 << len) - 1 } else { 1 << 16 }, len, slot };
                at = end;
                slot
            };
            if slot == END {
                return Some(at);
            }
            nth += 1;
            let wanted = cells.get_mut(slot as usize);
            let (from, until, end) = match *bytes.get(at)? {
                // The string may hold JSON.
                b'"' if slot == NESTED => return None,
                b'"' => match string_stop(bytes, at + 1)? {
                    stop if bytes[stop] == b'"' => (at + 1, stop, stop + 1),
                    _ if wanted.is_none() => (at, at, skip(bytes, at)?),
                    _ => return None,
                },
                b'-' | b'0'..=b'9' => number_end(bytes, at).map(|end| (at, end, end))?,
                b't' | b'n' if matches!(bytes.get(at..at + 4)?, b"true" | b"null") => (at, at + 4, at + 4),
                b'f' if bytes.get(at..at + 5)? == b"false" => (at, at + 5, at + 5),
                b'{' | b'[' if slot == UNWANTED => (at, at, skip(bytes, at)?),
                _ => return None,
            };
            if let Some(cell) = wanted {
                if !matches!(cell, Cell::Missing) {
                    return None;
                }
                let token = text.get(from..until)?;
                *cell = match bytes[at] {
                    b'"' | b't' | b'f' => Cell::Text(token),
                    b'n' => Cell::Null,
                    _ => Cell::Number(token),
                };
            }
            at = end;
        }
    }

    #[inline(always)]
    fn may_want(&self, key_len: usize, first_byte: u8) -> bool {
        self.likely[key_len % 32] & 1 << (first_byte % 64) != 0
    }

    /// The end of the field at `at`, if nobody wants it and it is short and simple. No branch depends on the
    /// kind of its value, which cannot be predicted when fields come in any order.
    #[inline(always)]
    fn pass_unwanted(&self, bytes: &[u8], at: usize) -> Option<usize> {
        let field: &[u8; 64] = bytes.get(at..)?.first_chunk()?;
        let stop = 2 + (string_stops(block(field, 2)?) | 1 << 16).trailing_zeros() as usize;
        let is_compact = (field[..2] == *b",\"") & (field[stop..stop + 2] == *b"\":");
        let (value, rest) = (block(field, stop + 2)?, &field[stop + 2..stop + 22]);

        let close = (string_stops(value) & !1 | 1 << 16).trailing_zeros() as usize;
        let is_string = (rest[0] == b'"') & (rest[close] == b'"');
        let digits = digit_bits(value);
        let whole = digits.trailing_ones() as usize;
        let fraction = (digits >> (whole + 1)).trailing_ones() as usize * usize::from(rest[whole] == b'.');
        let number = whole + fraction + usize::from(fraction > 0);
        let is_number = (whole > 0) & ((rest[0] != b'0') | (whole == 1));
        let is_short_word = (rest[..4] == *b"true") | (rest[..4] == *b"null");
        let is_false = (rest[..4] == *b"fals") & (rest[4] == b'e');

        let len = (close + 1) * usize::from(is_string)
            + number * usize::from(is_number)
            + 4 * usize::from(is_short_word)
            + 5 * usize::from(is_false);
        let ends_here = matches!(rest.get(len)?, b',' | b'}');
        (is_compact & (len > 0) & ends_here & !self.may_want(stop - 2, field[2])).then_some(at + stop + 2 + len)
    }

    /// The end of the lead at `at`, and the slot of its key.
    #[inline(always)]
    fn read_lead(&self, bytes: &[u8], at: usize, opens: bool) -> Option<(usize, u32)> {
        let (start, stop, end) = match compact_lead(bytes, at).filter(|_| !opens) {
            Some(stop) => (at + 2, stop, stop + 2),
            None => {
                let (at, punctuation) = past_spaces(bytes, at)?;
                let (at, next) = past_spaces(bytes, at + 1)?;
                match (punctuation, next, opens) {
                    (b'}', b'\n', false) => return Some((at + 1, END)),
                    (b'{', b'"', true) | (b',', b'"', false) => {}
                    _ => return None,
                }
                let stop = string_stop(bytes, at + 1).filter(|&stop| bytes[stop] == b'"')?;
                let (colon, _) = past_spaces(bytes, stop + 1).filter(|(_, byte)| *byte == b':')?;
                (at + 1, stop, past_spaces(bytes, colon + 1)?.0)
            }
        };
        let key = &bytes[start..stop];
        if !self.may_want(key.len(), bytes[start]) {
            return Some((end, UNWANTED));
        }
        let slot = self.paths.names.iter().position(|name| name.as_bytes() == key).map(|slot| slot as u32);
        Some((end, slot.unwrap_or_else(|| if self.paths.leads_on(key) { NESTED } else { UNWANTED })))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::super::Fault;
    use super::*;

    #[derive(Default)]
    struct Log(Vec<String>);

    impl Visitor for Log {
        fn record(&mut self, cells: &[Cell<'_>], _: Hint<'_>, place: Place) -> ControlFlow<()> {
            self.0.push(format!("{place:?} {cells:?}"));
            ControlFlow::Continue(())
        }

        fn fault(&mut self, place: Place, fault: Fault) {
            self.0.push(format!("{place:?} {fault:?}"));
        }
    }

    fn lines() -> impl Strategy<Value = String> {
        let keys = &[
            "x",
            "y",
            "x",
            "sixteen bytes ..",
            "t",
            "k",
            "x",
            "n",
            "n.v",
            "",
            "a key of more than sixteen bytes",
            r"\u0074",
            "é",
        ][..];
        let values = &[
            "0",
            "-0",
            "01",
            "-",
            "1.",
            "1.50",
            "-12e3",
            "1E+2",
            "123456789012345678901234567890123",
            "true",
            "false",
            "null",
            "nul",
            "NaN",
            r#""""#,
            r#""é and a longer text""#,
            r#""a\"b""#,
            r#""\ud800""#,
            "\"\t\"",
            "[1,{}]",
            r#"{"v":7}"#,
            r#""{\"v\":7}""#,
            "[1,\n2]",
            "{",
        ][..];
        let simple = &[
            "0",
            "7",
            "1.5",
            "0.25",
            "123456789012345",
            "1234567890123456",
            "1234567890123.5",
            "true",
            "false",
            "null",
            r#""a""#,
            r#""fifteen bytes ..""#,
            r#""fifteen bytes .""#,
        ][..];
        let field = (
            select(keys),
            prop_oneof![6 => Just(":"), 1 => select(&[": ", " :\t"][..])],
            prop_oneof![3 => select(simple), 1 => select(values)],
        );
        let damage =
            prop::option::weighted(0.3, (any::<Index>(), select(&['"', '\\', ',', '}', ' ', '0', '\n', '\r'][..])));
        (prop::collection::vec(field, 0..7), select(&[",", ", "][..]), prop::collection::vec(damage, 1..12)).prop_map(
            |(fields, comma, damages)| {
                let fields: Vec<String> =
                    fields.iter().map(|(key, colon, value)| format!("\"{key}\"{colon}{value}")).collect();
                // Copies of one line, some of them damaged, so that leads are both met and missed.
                let copy = |damage: &Option<(Index, char)>| {
                    let mut line: Vec<char> = format!("{{{}}}\n", fields.join(comma)).chars().collect();
                    damage.iter().for_each(|(at, c)| line.insert(at.index(line.len()), *c));
                    line
                };
                damages.iter().flat_map(copy).collect()
            },
        )
    }

    fn assert_agrees_with_the_full_parser(text: &str) {
        let paths = Paths::new(["t", "k", "n.v", "é"].map(String::from).into());
        let (mut quick, mut full, mut start) = (Log::default(), Log::default(), 0);
        let _ = scan(text.as_bytes(), &paths, &mut 0, &mut quick);
        for (line, nth) in text.split_inclusive('\n').zip(0..) {
            if !line.trim_ascii().is_empty() {
                let _ = paths.visit(line, Place::new(nth, start..start + line.len()), &mut full);
            }
            start += line.len();
        }
        assert_eq!(quick.0, full.0);
    }

    #[test]
    fn a_line_of_another_shape_is_read_wherever_it_falls_in_a_run() {
        let shapes: [fn(usize) -> String; 2] =
            [|n| format!("{{\"t\":{n}}}\n"), |n| format!("{{\"k\":\"{}\", \"t\":{n}.5}}\r\n", "a".repeat(n % 90))];
        for shape in shapes {
            for misfit in ["\n\n\n", "{\"k\":\"x\\n\",\"t\":1}\n", "{\"t\":1\n", "{\"k\":\"a\n"] {
                for place in 0..280 {
                    let line = |n| if n == place { misfit.into() } else { shape(n) };
                    assert_agrees_with_the_full_parser(&(0..280).map(line).collect::<String>());
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn agrees_with_the_full_parser(lines in prop::collection::vec(lines(), 1..8)) {
            assert_agrees_with_the_full_parser(&lines.concat());
        }
    }
}
