//! Numbers as people write them: with a decimal point or comma, and with grouped digits.

use retide_core::Decimal;
use retide_core::internal::{NumberFault, read_decimal};

/// Which mark starts the fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberStyle {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl NumberStyle {
    /// [`read_number`], which is quicker for plain digits.
    pub(super) fn read(self, text: &str) -> Result<(Decimal, bool), NumberFault> {
        match self {
            Self::Point => read_decimal(text.as_bytes()).or_else(|_| read_number(text, self)),
            Self::Comma => read_number(text, self),
        }
    }
}

/// Whether text is one of the usual ways to write that there is no value.
pub fn is_missing(text: &str) -> bool {
    text.len() <= 4
        && ["", "NA", "N/A", "#N/A", "null", "None", "\\N", "<NA>"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Reads `text` in one style, and says whether digits past the 18th were rounded.
pub fn read_number(text: &str, style: NumberStyle) -> Result<(Decimal, bool), NumberFault> {
    let (mark, grouping) = if style == NumberStyle::Point { ('.', ',') } else { (',', '.') };
    let in_parentheses = text.strip_prefix('(').and_then(|inner| inner.strip_suffix(')'));
    let negative = in_parentheses.or_else(|| text.strip_prefix(['-', '\u{2212}']));
    let digits = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text);
    let (whole, rest) = digits.split_at(digits.find([mark, 'e', 'E']).unwrap_or(digits.len()));
    let mut groups = whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}']);
    let mut plain = format!("{}{}", if negative.is_some() { '-' } else { '+' }, groups.next().unwrap_or_default());
    let starts_well = (2..=4).contains(&plain.len()) && !plain[1..].starts_with('0');
    let mut groups = groups.peekable();
    while let Some(group) = groups.next() {
        // India groups by two, but for the last group.
        if !starts_well || !(group.len() == 3 || (group.len() == 2 && groups.peek().is_some())) {
            return Err(NumberFault::Syntax);
        }
        plain.push_str(group);
    }
    if rest.contains(grouping) {
        return Err(NumberFault::Syntax);
    }
    plain.push_str(&rest.replace(mark, "."));
    read_decimal(plain.as_bytes())
}

/// The integer that `text` spells in at most 18 digits.
#[inline(always)]
pub(super) fn read_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let mut value = 0;
    if let (Some(last), 9..=16) = (digits.last_chunk(), digits.len()) {
        // Timestamps are this long. The first few digits are moved to the end of a word, behind zeros.
        let (first, spare) = (u64::from_le_bytes(*digits.first_chunk()?), 8 * (16 - digits.len()));
        let first = first << spare | (ZEROS & !(u64::MAX << spare));
        return Some(sign * (eight_digits(first)? * 100_000_000 + eight_digits(u64::from_le_bytes(*last))?));
    }
    for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
        value = value * 10 + (digit <= 9).then_some(i64::from(digit))?;
    }
    Some(sign * value)
}

/// Reads 1 to 16 digits. It looks at up to 8 bytes from their start, so that no branch depends on their number.
#[inline(always)]
pub(super) fn read_digits(bytes: &[u8], digits: std::ops::Range<usize>) -> Option<i64> {
    let word = |at: usize| bytes.get(at..at + 8)?.try_into().ok().map(u64::from_le_bytes);
    // The digits are moved to the end of the word, behind zeros.
    let first = |len: usize| eight_digits(((word(digits.start)? ^ ZEROS) << (8 * (8 - len))) ^ ZEROS);
    match digits.end.wrapping_sub(digits.start) {
        len @ 1..=8 => first(len),
        len @ 9..=16 => Some(first(len - 8)? * 100_000_000 + eight_digits(word(digits.end - 8)?)?),
        _ => None,
    }
}

const ZEROS: u64 = 0x3030_3030_3030_3030;

/// Reads eight digits at once, by joining neighbours into twos, fours and then the whole.
#[inline(always)]
fn eight_digits(bytes: u64) -> Option<i64> {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let digits = bytes ^ ZEROS;
    if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    let twos = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_style_and_nothing_that_only_looks_like_it() {
        for (text, point, comma) in [
            ("1,234.5", Some("1234.5"), None),
            ("1.234,5", None, Some("1234.5")),
            ("1,234", Some("1234"), Some("1.234")),
            ("0,234", None, Some("0.234")),
            ("1234,567", None, Some("1234.567")),
            ("\u{2212}1\u{202f}234,5", None, Some("-1234.5")),
            ("(1'234.50)", Some("-1234.5"), None),
            ("12,34,567", Some("1234567"), None),
            ("1,5E+03", None, Some("1500")),
            ("1 2", None, None),
            ("1.2.3", None, None),
            ("--1", None, None),
            (",,", None, None),
        ] {
            let read = |style| read_number(text, style).ok().map(|(number, _)| number.to_string());
            assert_eq!(
                (read(NumberStyle::Point).as_deref(), read(NumberStyle::Comma).as_deref()),
                (point, comma),
                "{text}"
            );
        }
    }

    #[test]
    fn integers_agree_with_the_standard_library() {
        let digits = "-987654321098765432";
        for text in (0..digits.len()).flat_map(|from| (from..=digits.len()).map(move |to| &digits[from..to])) {
            assert_eq!(read_integer(text.as_bytes()), text.parse().ok(), "{text}");
            for (at, byte) in (0..text.len()).flat_map(|at| [b'/', b':', b'@', 0xf9].map(|byte| (at, byte))) {
                let mut damaged = text.as_bytes().to_vec();
                damaged[at] = byte;
                assert_eq!(read_integer(&damaged), None);
            }
        }
    }
}
