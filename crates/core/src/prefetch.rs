//! Asks the processor for memory ahead of its use.
//!
//! Without this the engine would spend most of its time waiting for memory, such as an id's place in the index, or
//! the events of a row that was last touched long ago. Asking early lets those waits overlap.

/// Hints that `item` is about to be used. Unlike reading it, this never waits.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code, reason = "measured in docs/performance.md")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither reads nor writes for the program.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

/// Prefetches `items[index]`, if there is such an item.
#[inline(always)]
pub(crate) fn prefetch_at<T>(items: &[T], index: usize) {
    if let Some(item) = items.get(index) {
        prefetch(item);
    }
}
