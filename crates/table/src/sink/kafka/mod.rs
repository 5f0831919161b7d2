//! The Kafka sink: a compacted topic that is kept equal to the rows.
//!
//! Each change of a row is a message whose key is the row's identity, and a delete is a tombstone. The sink's version
//! is a message in a topic of its own, which is written in the same Kafka transaction. A consumer group's offsets could
//! hold it too, but Kafka forgets those after a week without a write.

mod messages;
mod producer;
mod session;

use std::collections::HashMap;
use std::sync::Arc;

use messages::{Message, MessageEncoder};
use parking_lot::Mutex;
use retide_core::Delta;
use session::{Destination, Session};

use super::{Content, Sink, Step, inserts};
use crate::format::v2::kafka::SyncPosition;
use crate::kafka::{KafkaTopic, blocking};
use crate::log::Bookmark;
use crate::{AdjustmentQuery, Error, Query, Result, Table, busy};

/// It follows a topic's name in the name of the topic that holds the position.
const POSITION_SUFFIX: &str = ".retide-sync";

/// A Kafka topic that follows a [`Table`].
pub struct Publisher {
    table: Table,
    content: Content,
    encoder: MessageEncoder,
    destination: Destination,
    /// It is opened by the first sync, and again after any error, which leaves a transaction's outcome unknown.
    session: Arc<Mutex<Option<Session>>>,
    /// A session has room for one sync at a time.
    turn: tokio::sync::Mutex<()>,
}

impl Table {
    /// Prepares to publish the changes of the rows to a Kafka topic, each exactly once.
    /// It is created if it is missing, as is the topic that holds its version, whose name adds `.retide-sync`.
    pub fn publisher(&self, topic: &KafkaTopic) -> Result<Publisher> {
        Publisher::new(self, topic, Content::Rows)
    }

    /// [`Self::publisher`] for the [adjustments](Self::adjustments). The topic gets a message for each.
    pub fn adjustment_publisher(&self, topic: &KafkaTopic) -> Result<Publisher> {
        self.check_adjusts()?;
        Publisher::new(self, topic, Content::Adjustments)
    }
}

impl Publisher {
    fn new(table: &Table, topic: &KafkaTopic, content: Content) -> Result<Self> {
        if topic.name().ends_with(POSITION_SUFFIX) {
            let cause = format!("a topic whose name ends in {POSITION_SUFFIX} holds the position of a sync");
            return Err(Error::new("invalid", format!("cannot sync to {topic}: {cause}; use another name")));
        }
        let start = SyncPosition {
            format: SyncPosition::FORMAT,
            table: table.name().into(),
            table_id: table.0.compiled.definition.uid,
            log_id: table.0.block_store.topic_id,
            adjustments: content == Content::Adjustments,
            version: Some(Bookmark::unchecked(0).to_string()),
            ends: Vec::new(),
        };
        let positions = topic.with_name(&format!("{}{POSITION_SUFFIX}", topic.name()))?;
        Ok(Self {
            table: table.clone(),
            content,
            encoder: MessageEncoder::new(table, content),
            destination: Destination { topic: topic.clone(), positions, start },
            session: Arc::default(),
            turn: tokio::sync::Mutex::default(),
        })
    }

    /// Brings the topic up to date, and gives its version. After a crash or an error, call it again.
    ///
    /// It takes the topic over from any other publisher, whose next write fails with the code `fenced`.
    pub async fn sync(&self) -> Result<u64> {
        let _turn = self.turn.lock().await;
        super::sync(&self.table, self).await
    }

    async fn in_session<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (slot, destination) = (Arc::clone(&self.session), self.destination.clone());
        blocking(move || {
            let mut slot = slot.lock();
            let mut session = slot.take().map_or_else(|| Session::open(destination), Ok)?;
            let result = work(&mut session)?;
            *slot = Some(session);
            Ok(result)
        })
        .await
    }

    async fn commit(&self, from: Option<Bookmark>, to: Option<Bookmark>, messages: Vec<Message>) -> Result<()> {
        self.in_session(move |session| session.commit(from, to, &messages)).await
    }

    /// One step of a refill. `held` has the digest of each value in the topic, by key. This sends the step's rows that
    /// differ from those, and removes all the step's keys from `held`.
    async fn send_differences(&self, held: &mut HashMap<Vec<u8>, u128>, step: Step) -> Result<()> {
        let mut messages = self.encoder.encode(&step);
        messages.retain(|message| held.remove(&message.key) != message.value.as_deref().map(session::digest));
        if messages.is_empty() { Ok(()) } else { self.commit(None, None, messages).await }
    }
}

impl Sink for Publisher {
    fn content(&self) -> Content {
        self.content
    }

    async fn version(&self) -> Result<Option<Bookmark>> {
        self.in_session(|session| session.checked_version()).await
    }

    async fn apply(&self, from: Bookmark, to: Bookmark, steps: Vec<Step>) -> Result<()> {
        let messages = busy(true, || steps.into_iter().flat_map(|step| self.encoder.encode(&step)).collect());
        self.commit(Some(from), Some(to), messages).await
    }

    /// A topic cannot be emptied, so it is read, and is sent what differs. A refill that starts again repeats nothing.
    async fn refill(&self, from: Option<Bookmark>, table: &Table) -> Result<()> {
        self.commit(from, None, Vec::new()).await?;
        let mut held = self.in_session(|session| session.contents()).await?;
        let version = match self.content {
            Content::Rows => {
                let mut rows = table.rows(Query::new()).await?;
                while let Some(page) = rows.next_page().await? {
                    let deltas = page.into_iter().map(|row| Delta { before: None, after: Some(row) }).collect();
                    self.send_differences(&mut held, Step { version: rows.version(), deltas }).await?;
                }
                rows.version()
            }
            Content::Adjustments => {
                let mut adjustments = table.adjustments(AdjustmentQuery::new()).await?;
                while let Some(page) = adjustments.next_page().await? {
                    let step = Step { version: adjustments.version(), deltas: inserts(table, &page) };
                    self.send_differences(&mut held, step).await?;
                }
                adjustments.version()
            }
        };
        let tombstones = held.into_keys().map(|key| Message { key, value: None, version }).collect();
        self.commit(None, Some(table.bookmark(version).await?), tombstones).await
    }
}

#[cfg(test)]
mod tests {
    /// Users spawn a sync as a task, and nothing else in the workspace would notice if they no longer could.
    #[test]
    fn a_sync_can_be_spawned() {
        let _compiles = |publisher: super::Publisher| tokio::spawn(async move { publisher.sync().await });
    }
}
