//! Replays a topic, then goes live.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Entry, Topic};
use crate::Result;
use crate::backend::Inbox;

/// A wake-up can be lost, so a follower also looks this often.
const POLL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const PAGE: u64 = 1024;
/// About how much a follower holds, since a server may have many.
const PAGE_BYTES: u64 = 1 << 20;

/// Every entry of a topic after a cursor, once and in order.
pub struct Follower {
    topic: Topic,
    cursor: u64,
    ready: VecDeque<Entry>,
    wake_ups: Option<Box<dyn Inbox>>,
    has_failed: bool,
    page: usize,
}

impl Topic {
    /// Follows the topic from the cursor `after`. It need not exist yet.
    pub fn follow(&self, after: u64) -> Follower {
        Follower {
            topic: self.clone(),
            cursor: after,
            ready: VecDeque::new(),
            wake_ups: None,
            has_failed: false,
            page: 1,
        }
    }
}

impl Follower {
    /// Waits for the next entry. Cancelling the wait loses nothing.
    ///
    /// After an error that [is transient](crate::Error::is_transient), call it again: it pauses, and goes
    /// on where it was.
    pub async fn next(&mut self) -> Result<Entry> {
        loop {
            if let Some(entry) = self.ready.pop_front() {
                self.cursor = entry.seq;
                return Ok(entry);
            }
            if self.has_failed {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            let result = self.fetch_or_wait().await;
            self.has_failed = result.is_err();
            result?;
        }
    }

    /// The seq of the last entry given.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// How many entries [`Follower::next`] can give without asking the store.
    pub fn buffered(&self) -> usize {
        self.ready.len()
    }

    async fn fetch_or_wait(&mut self) -> Result<()> {
        let (info, entries) = self.topic.page(self.cursor, self.page).await?;
        self.page = info.as_ref().map_or(1, |info| (PAGE_BYTES / (info.largest_entry + 1)).clamp(1, PAGE)) as usize;
        self.topic.pin = info.map(|info| info.id);
        self.ready = entries.into();
        match &mut self.wake_ups {
            _ if !self.ready.is_empty() => {}
            Some(wake_ups) => {
                // A timeout only means that it is time to read again.
                if let Ok(received) = tokio::time::timeout(POLL, wake_ups.receive()).await {
                    received?;
                }
            }
            // The caller reads again before it waits, so nothing slips in between.
            None => match self.topic.store.read(self.topic.port()?.watch(&self.topic.name)).await {
                Ok(wake_ups) => self.wake_ups = Some(wake_ups),
                Err(error) => {
                    tracing::debug!(topic = &*self.topic.name, %error, "cannot watch a topic, so it is polled");
                    tokio::time::sleep(POLL).await;
                }
            },
        }
        Ok(())
    }
}
