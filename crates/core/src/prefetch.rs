//! Asks the processor for memory ahead of its use.
//!
//! Without this the engine would spend most of its time waiting for memory, such as an id's place in the index, or
//! the events of a row that was last touched long ago. Asking early lets those waits overlap.

/// Hints that `item` is about to be used. Unlike reading it, this never waits.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    prefetch_address(item);
}

/// [`prefetch`] for an item that may lie in several cache lines.
#[inline(always)]
pub(crate) fn prefetch_whole<T>(item: &T) {
    for offset in (0..size_of::<T>()).step_by(64).chain([size_of::<T>() - 1]) {
        prefetch_address(std::ptr::from_ref(item).wrapping_byte_add(offset));
    }
}

/// Prefetches the memory that the last of `count` more items would take, if they were pushed after `items`.
#[inline(always)]
pub(crate) fn prefetch_after<T>(items: &[T], count: usize) {
    prefetch_address(items.as_ptr_range().end.wrapping_add(count).wrapping_byte_sub(1));
}

/// Prefetches all the memory that an item would take, if it were pushed `ahead` places after the next.
#[inline(always)]
pub(crate) fn prefetch_spare<T>(items: &[T], ahead: usize) {
    for offset in (0..size_of::<T>()).step_by(64) {
        prefetch_address(items.as_ptr_range().end.wrapping_add(ahead).wrapping_byte_add(offset));
    }
}

#[inline(always)]
fn prefetch_address<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code, reason = "measured in docs/performance.md")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither reads nor writes for the program, so any address
    // will do.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Prefetches `items[index]`, if there is such an item.
#[inline(always)]
pub(crate) fn prefetch_at<T>(items: &[T], index: usize) {
    if let Some(item) = items.get(index) {
        prefetch(item);
    }
}
