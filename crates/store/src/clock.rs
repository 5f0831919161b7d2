//! The clock of the backends that run in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime};

/// The system's clock, or one that a test moves by hand. Clones tell the same time.
///
/// Memory and SQLite expire and stamp by it. PostgreSQL and Redis use their own.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicI64>>);

impl Clock {
    /// The system's clock.
    pub fn system() -> Self {
        Self(None)
    }

    /// A clock that stands at `now` until it is moved.
    pub fn manual(now: i64) -> Self {
        Self(Some(Arc::new(now.into())))
    }

    /// Milliseconds since 1970.
    #[inline]
    pub fn now(&self) -> i64 {
        match &self.0 {
            Some(manual) => manual.load(Ordering::SeqCst),
            None => SystemTime::now()
                .duration_since(SystemTime::UNIX_EPOCH)
                .map_or(0, |since| since.as_secs() as i64 * 1000 + i64::from(since.subsec_millis())),
        }
    }

    /// Moves a manual clock forward. The system's is left alone.
    pub fn advance(&self, by: Duration) {
        self.set(self.now().saturating_add(by.as_millis().try_into().unwrap_or(i64::MAX)));
    }

    /// Puts a manual clock at `now`, which may be earlier. The system's is left alone.
    pub fn set(&self, now: i64) {
        if let Some(manual) = &self.0 {
            manual.store(now, Ordering::SeqCst);
        }
    }
}
