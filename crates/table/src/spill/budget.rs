//! The memory that the tables of a process share.

use std::sync::atomic::{AtomicU64, Ordering};

static BUDGET: AtomicU64 = AtomicU64::new(512_000_000);
/// How many engines are loaded.
static ENGINES: AtomicU64 = AtomicU64::new(0);

/// Sets how many bytes all tables of this process may use for recent events. The default is 512 MB.
///
/// Older events live in the store. Results do not depend on the budget, but a larger one saves reads. Beyond it, a
/// table needs about 2 bytes for each id, and memory for its live rows and for the values of `distinct` and
/// percentiles.
pub fn set_memory_budget(bytes: u64) {
    BUDGET.store(bytes, Ordering::Relaxed);
}

/// One engine's equal share of the budget.
pub(super) struct Share(());

impl Share {
    pub fn new() -> Self {
        ENGINES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    pub fn bytes(&self) -> u64 {
        BUDGET.load(Ordering::Relaxed) / ENGINES.load(Ordering::Relaxed).max(1)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        ENGINES.fetch_sub(1, Ordering::Relaxed);
    }
}
