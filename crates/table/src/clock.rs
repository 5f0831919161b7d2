//! The time by which a table dates its commits, refuses records from the future and measures silence.
//!
//! It is the store's, so that all writers agree. A SQLite file has only the clock of whichever host opens it, and
//! format 1 went by the writer's clock. So a log can still have commits that are dated in the future.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retide_core::Time;
use retide_pipeline::internal::wall_clock;
use retide_store::log::Topic;

use crate::commit::CommitHeader;
use crate::{Result, Table};

/// This host's clock, which is finer and needs no request, is used while it is this near the store's. In microseconds.
const TOLERANCE: u64 = 1_000_000;
/// How long the two clocks are taken to go on agreeing.
const RECHECK: Duration = Duration::from_secs(10);
/// A commit that is dated further ahead than this, in microseconds, was made under a wrong clock.
const MAX_DRIFT: Time = 60_000_000;

/// When this host's clock was last found to agree with the store's, and what it said then.
#[derive(Default)]
pub(crate) struct StoreClock(Mutex<Option<(Instant, Time)>>);

impl StoreClock {
    pub async fn now(&self, topic: &Topic) -> Result<Time> {
        let agreement = *self.0.lock();
        if let Some((checked, then)) = agreement.filter(|(checked, _)| checked.elapsed() < RECHECK) {
            let own = wall_clock();
            let has_not_been_set = own.abs_diff(then + checked.elapsed().as_micros() as Time) < TOLERANCE;
            if has_not_been_set {
                return Ok(own);
            }
        }
        let stores = topic.now().await?.saturating_mul(1000);
        let own = wall_clock();
        let agrees = own.abs_diff(stores) < TOLERANCE;
        *self.0.lock() = agrees.then(|| (Instant::now(), own));
        Ok(if agrees { own } else { stores })
    }
}

impl Table {
    /// In microseconds since 1970.
    pub(crate) async fn now(&self) -> Result<Time> {
        self.0.clock.now(&self.0.topic).await
    }

    /// The date for the commit after `last`. It is earlier than that one's only if that one was wrong.
    pub(crate) async fn time_of_next_commit(&self, last: &CommitHeader) -> Result<Time> {
        let now = self.now().await?;
        if last.committed_at <= now.saturating_add(MAX_DRIFT) {
            return Ok(now.max(last.committed_at));
        }
        // If the oldest commit is in the future too, then it is this clock that is wrong.
        let oldest = self.info().await?.floor + 1;
        let is_slow = oldest < last.version && self.entry_at(oldest).await?.commit.header.committed_at > now;
        Ok(if is_slow { last.committed_at } else { now })
    }

    /// When a version was committed. One that is dated in the future takes the time of the last before it that is not,
    /// going back as far as the version `oldest`. So these times never decrease.
    pub(crate) async fn time_of_commit(&self, version: u64, oldest: u64) -> Result<Time> {
        let latest = self.now().await?.saturating_add(MAX_DRIFT);
        for version in (oldest..=version).rev() {
            let committed_at = self.entry_at(version).await?.commit.header.committed_at;
            if committed_at <= latest {
                return Ok(committed_at);
            }
        }
        // Nothing shows how old it is, so it is taken to be a minute old. A usual `--older-than` then keeps it.
        Ok(latest - 2 * MAX_DRIFT)
    }
}
