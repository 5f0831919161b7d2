//! Keys: tuples of text, encoded so that comparing bytes compares tuples.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Between two parts. It sorts below any text, because a NUL in a part is written as [`ESCAPED_NUL`].
const SEPARATOR: &str = "\0\0";
const ESCAPED_NUL: &str = "\0\u{1}";
const INLINE_BYTES: usize = 15;

/// The first 15 bytes of an encoded key, then its length capped at 16. Heads sort as their keys do.
///
/// Its bytes are held as two words, because the compiler would write an array of bytes in many small pieces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Head([u64; 2]);

impl Head {
    pub(crate) const OF_NO_KEY: Self = Self([u64::MAX; 2]);

    #[inline(always)]
    pub(crate) fn of(encoded: &[u8]) -> Self {
        let len = encoded.len();
        // Overlapping loads of fixed size are several times faster here than a copy of varying length.
        let word = |at: usize| u64::from_le_bytes(encoded[at..at + 8].try_into().unwrap_or_default());
        let half = |at: usize| u64::from(u32::from_le_bytes(encoded[at..at + 4].try_into().unwrap_or_default()));
        let byte = |at: usize| u64::from(encoded[at]) << (8 * at);
        let (low, high) = match len {
            0 => (0, 0),
            1..4 => (byte(0) | byte(len / 2) | byte(len - 1), 0),
            4..=8 => (half(0) | half(len - 4) << (8 * (len - 4)), 0),
            9..16 => (word(0), word(len - 8) >> (8 * (16 - len))),
            _ => (word(0), word(7) >> 8),
        };
        let high = high | (len.min(INLINE_BYTES + 1) as u64) << 56;
        Self([low.to_le(), high.to_le()])
    }

    /// The length of the encoded key, capped at 16.
    #[inline(always)]
    fn len(self) -> usize {
        (u64::from_le(self.0[1]) >> 56) as usize
    }

    #[inline]
    pub(crate) fn is_whole(self) -> bool {
        self.len() <= INLINE_BYTES
    }

    /// The hash of the key with this head. `long` is its whole encoding, which is read only if the head is not whole.
    #[inline(always)]
    pub(crate) fn short_hash(self, long: &str, seed: u64) -> u32 {
        if self.is_whole() {
            mix(u64::from_le(self.0[0]), u64::from_le(self.0[1]), seed) as u32
        } else {
            xxh3_64_with_seed(long.as_bytes(), seed) as u32
        }
    }

    /// The encoded key, if it is whole.
    #[inline]
    pub(crate) fn text(&self) -> &str {
        str::from_utf8(self.bytes()).unwrap_or_default()
    }

    /// [`Self::text`] as bytes.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.0)[..self.len().min(INLINE_BYTES)]
    }

    #[inline]
    pub(crate) fn rank(self) -> u128 {
        u128::from(u64::from_be(self.0[0])) << 64 | u128::from(u64::from_be(self.0[1]))
    }
}

/// What rows are grouped by: one text, or a tuple of them. Keys sort by UTF-8 bytes, part by part.
///
/// ```
/// use retide_core::Key;
///
/// let key = Key::tuple(["eu", "acme"]);
/// assert_eq!(key.parts().collect::<Vec<_>>(), ["eu", "acme"]);
/// assert_ne!(key, Key::from("eu,acme"));
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Key {
    head: Head,
    long: Option<Arc<str>>,
}

impl Key {
    pub(crate) const EMPTY: Self = Self { head: Head([0; 2]), long: None };

    /// The key of several parts.
    pub fn tuple<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> Self {
        let mut encoded = String::new();
        for (i, part) in parts.into_iter().enumerate() {
            encode_part(i, part.as_ref(), &mut encoded);
        }
        Self::from_encoded(&encoded)
    }

    /// The parts, in order. There is always at least one.
    pub fn parts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let unescape = |part| {
            if str::contains(part, '\0') {
                Cow::Owned(str::replace(part, ESCAPED_NUL, "\0"))
            } else {
                Cow::Borrowed(part)
            }
        };
        let encoded = self.encoded();
        // Most keys have one part, and a search for a string is slow to set up.
        let several = encoded.contains('\0').then(|| encoded.split(SEPARATOR).map(unescape));
        several.is_none().then_some(Cow::Borrowed(encoded)).into_iter().chain(several.into_iter().flatten())
    }

    /// The key with this encoding. `None` if no key has it.
    #[doc(hidden)]
    pub fn decode(encoded: &str) -> Option<Self> {
        Self::is_encoding(encoded).then(|| Self::from_encoded(encoded))
    }

    /// Whether some key has this encoding. Any other text would be a second encoding of some key.
    #[doc(hidden)]
    #[inline]
    pub fn is_encoding(text: &str) -> bool {
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            if byte == 0 && !matches!(bytes.next(), Some(0 | 1)) {
                return false;
            }
        }
        true
    }

    fn from_encoded(encoded: &str) -> Self {
        let head = Head::of(encoded.as_bytes());
        Self { head, long: (!head.is_whole()).then(|| encoded.into()) }
    }

    /// The key's encoding. If that has no NUL, it is the text of the key's only part.
    #[doc(hidden)]
    #[inline]
    pub fn encoded(&self) -> &str {
        self.long.as_deref().unwrap_or_else(|| self.head.text())
    }

    /// [`Self::encoded`], without the check that it is text.
    #[doc(hidden)]
    #[inline]
    pub fn encoded_bytes(&self) -> &[u8] {
        match &self.long {
            Some(long) => long.as_bytes(),
            None => self.head.bytes(),
        }
    }

    /// A number that orders keys as far as their first bytes do.
    #[doc(hidden)]
    #[inline]
    pub fn rank(&self) -> u128 {
        self.head.rank()
    }

    #[inline]
    pub(crate) fn head(&self) -> Head {
        self.head
    }

    #[inline]
    pub(crate) fn hashed(&self, seed: u64) -> KeyRef<'_> {
        KeyRef::new(self.head, self.long.as_deref().unwrap_or_default(), seed)
    }
}

/// Appends part number `index` of a key to its encoding.
#[inline]
pub fn encode_part(index: usize, part: &str, encoded: &mut String) {
    if index > 0 {
        encoded.push_str(SEPARATOR);
    }
    if part.as_bytes().contains(&0) {
        encoded.push_str(&part.replace('\0', ESCAPED_NUL));
    } else {
        encoded.push_str(part);
    }
}

/// A borrowed key with its hash, so that a lookup allocates and computes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyRef<'a> {
    pub head: Head,
    /// The whole encoding if the head does not hold it, else empty.
    pub long: &'a str,
    pub hash: u64,
}

impl<'a> KeyRef<'a> {
    #[inline(always)]
    pub fn new(head: Head, long: &'a str, seed: u64) -> Self {
        Self { head, long, hash: widen_hash(head.short_hash(long, seed)) }
    }

    #[inline(always)]
    pub fn is(&self, key: &Key) -> bool {
        self.head == key.head && key.long.as_deref().is_none_or(|long| long == self.long)
    }

    #[inline]
    pub fn to_key(self) -> Key {
        Key { head: self.head, long: (!self.head.is_whole()).then(|| self.long.into()) }
    }
}

/// Spreads a key's hash over 64 bits, since a hash table reads both the lowest and the highest.
#[inline(always)]
pub(crate) fn widen_hash(short_hash: u32) -> u64 {
    u64::from(short_hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Hashes 128 bits. Both halves meet the seed, so input cannot be crafted to zero a product.
#[inline]
pub(crate) fn mix(low: u64, high: u64, seed: u64) -> u64 {
    let folded = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    let first = folded(low ^ seed ^ 0x9e37_79b9_7f4a_7c15, high ^ seed.rotate_left(29) ^ 0xb7e1_5162_8aed_2a6b);
    folded(first, 0x243f_6a88_85a3_08d3)
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.head.rank().cmp(&other.head.rank()).then_with(|| self.long.cmp(&other.long))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        if text.contains('\0') { Self::tuple([text]) } else { Self::from_encoded(text) }
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

/// The parts, joined by `, `. For people: two different keys can look alike.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.parts().collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts().collect::<Vec<_>>().as_slice() {
            [only] => only.fmt(f),
            parts => parts.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_parts_and_sort_as_tuples() {
        let mut texts: Vec<String> =
            ["\0", "a\0", "a\0\u{1}", "a\u{1}", "\0\0", "aaaaaaaaaaaaaaé"].map(String::from).into();
        texts.extend((0..20).map(|len| "abcdefghijklmnopqrst"[..len].to_owned()));
        let tuples: Vec<[&str; 2]> = texts.iter().flat_map(|a| texts.iter().map(move |b| [&**a, &**b])).collect();
        for a in &tuples {
            let key = Key::tuple(a);
            assert_eq!(key.parts().collect::<Vec<_>>(), a);
            assert_eq!(Key::from(a[0]).parts().collect::<Vec<_>>(), a[..1]);
            for b in &tuples {
                assert_eq!(key.cmp(&Key::tuple(b)), a.cmp(b), "{a:?} {b:?}");
            }
        }
    }
}
