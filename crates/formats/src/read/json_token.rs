//! The ends of JSON's strings and numbers, 16 bytes at a time. Each gives `None` within 16 bytes of the input's end.

use wide::u8x16;

use super::run::{first_stop, window};

/// A bit for each quote, backslash and control character.
#[inline(always)]
pub(super) fn string_stops(block: u8x16) -> u32 {
    // Flipping this bit puts the quote just after the controls, which stay controls.
    let flipped = block ^ u8x16::splat(2);
    (flipped.min(u8x16::splat(0x20)).simd_eq(flipped) | block.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

#[inline(always)]
pub(super) fn digit_bits(block: u8x16) -> u32 {
    let digits = block - u8x16::splat(b'0');
    digits.min(u8x16::splat(9)).simd_eq(digits).to_bitmask()
}

/// The first quote, backslash or control character from `at` on.
#[inline(always)]
pub(super) fn string_stop(bytes: &[u8], at: usize) -> Option<usize> {
    first_stop(bytes, at, string_stops)
}

/// The end of the run of digits at `at`, which must not be empty.
#[inline(always)]
fn digits_end(bytes: &[u8], at: usize) -> Option<usize> {
    first_stop(bytes, at, |block| digit_bits(block) ^ 0xffff).filter(|end| *end > at)
}

/// The length of a number that is just 1 to 15 digits.
#[inline(always)]
pub(super) fn short_integer(bytes: &[u8; 17]) -> Option<usize> {
    let digits = digit_bits(u8x16::from_array(*bytes.first_chunk()?)).trailing_ones() as usize % 16;
    (digits > 0 && bytes[digits] != b'.' && (bytes[0] != b'0' || digits == 1)).then_some(digits)
}

/// It stops before an exponent.
#[inline(always)]
pub(super) fn number_end(bytes: &[u8], at: usize) -> Option<usize> {
    short_integer(window(bytes, at)?).map(|digits| at + digits).or_else(|| any_number_end(bytes, at))
}

#[inline(always)]
pub(super) fn any_number_end(bytes: &[u8], at: usize) -> Option<usize> {
    let first = at + usize::from(bytes[at] == b'-');
    let mut end = digits_end(bytes, first)?;
    if (bytes[first] == b'0') & (end > first + 1) {
        return None;
    }
    if bytes[end] == b'.' {
        end = digits_end(bytes, end + 1)?;
    }
    // jiter limits the length of a number.
    (end - at < 100).then_some(end)
}
