//! Sorts items whose order begins with a hash, such as a digest, several times faster than by comparisons alone.

use std::cmp::Ordering;

use retide_core::internal::counting_sort;

const DIGIT_BITS: u32 = 11;
const DIGITS: usize = 1 << DIGIT_BITS;

/// Sorts by `compare`, which must agree with the order of `hash` wherever two hashes differ.
///
/// A radix sort puts the items in the order of the first two digits of their hashes. Few are left to compare then.
pub(super) fn sort_by_hash<T: Clone>(items: &mut [T], hash: impl Fn(&T) -> u64, compare: impl Fn(&T, &T) -> Ordering) {
    if items.len() < DIGITS {
        return items.sort_unstable_by(compare);
    }
    let prefix = |item: &T| (hash(item) >> (64 - 2 * DIGIT_BITS)) as usize;
    let mut scratch = items.to_vec();
    counting_sort(items, &mut scratch, DIGITS, |item| prefix(item) % DIGITS);
    counting_sort(&scratch, items, DIGITS, |item| prefix(item) / DIGITS);
    for alike in items.chunk_by_mut(|a, b| prefix(a) == prefix(b)).filter(|alike| alike.len() > 1) {
        alike.sort_unstable_by(&compare);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_sort_however_many_hashes_are_alike() {
        let mut random = fastrand::Rng::with_seed(1);
        for (length, mask) in [(5, u64::MAX), (9000, u64::MAX), (9000, 0xc00f_0000_0000_0003), (9000, 0)] {
            let mut items: Vec<_> = (0..length).map(|_| (random.u64(..) & mask, random.u8(..))).collect();
            let mut expected = items.clone();
            expected.sort_unstable();
            sort_by_hash(&mut items, |item| item.0, Ord::cmp);
            assert_eq!(items, expected);
        }
    }
}
