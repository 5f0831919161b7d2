//! A Kafka topic as a source.
//!
//! Its position is an offset for each partition. No consumer group is involved in reading: one process reads all the
//! partitions, and merges them by event time. The work is done on a thread, by a [`Reader`].
//!
//! | Module | Job |
//! |---|---|
//! | [`continuity`] | Checks that the topic is the one that was read, and has lost nothing |
//! | [`partition`] | Fetches one partition's messages into a buffer |
//! | [`lines`] | Writes a message as a line of JSON |
//! | [`parser`] | Reads those lines as records |
//! | [`merge`] | Chooses which partition's record comes next |
//! | [`group`] | Reports the offsets to a consumer group |

mod continuity;
mod encoding;
mod group;
mod lines;
mod merge;
mod parser;
mod partition;
mod reader;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use group::Group;
use rdkafka::consumer::Consumer;
use reader::{Progress, Reader};
use retide_formats::internal::TimeFormatter;
use retide_pipeline::internal::wall_clock;
use xxhash_rust::xxh3::xxh3_128;

use super::background::ReaderThread;
use super::{CatchingUpToken, Context, Identity, Next, Source, Start};
use crate::commit::Metadata;
use crate::format::v2::kafka::TopicPosition;
use crate::format::v2::positions::{self, KeptFormats};
use crate::kafka::{Connection, KafkaTopic, PATIENCE, blocking};
use crate::{Error, Result};

const PARTITION_IDLE: Duration = Duration::from_secs(2);
/// How many milliseconds `--since` may be ahead of the clock, as the present can be once it has been rounded up.
const SINCE_LEEWAY: u64 = 1000;
/// How often in a row a reader may start again without a commit, before that counts as an outage.
const MAX_RESTARTS: u32 = 5;
/// The code of the error by which a reader asks to be started again from the stored position.
const RESTART: &str = "restart";

/// A Kafka topic to ingest, and how to read it.
#[derive(Clone, Debug)]
#[must_use]
pub struct KafkaInput {
    topic: KafkaTopic,
    since: Option<u64>,
    group: Option<String>,
    partition_idle: Duration,
    stores_metadata: bool,
}

impl KafkaInput {
    /// All the committed messages of a topic that the table has not had.
    pub fn new(topic: KafkaTopic) -> Self {
        Self { topic, since: None, group: None, partition_idle: PARTITION_IDLE, stores_metadata: false }
    }

    /// Starts the table's first read of the topic at this timestamp of its messages, in milliseconds since 1970.
    /// It must not be in the future.
    pub fn since(self, milliseconds: u64) -> Self {
        Self { since: Some(milliseconds), ..self }
    }

    /// Reports the offsets that the table has reached to a consumer group, for lag monitors. They are never read back.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// How long a follower waits for a partition that has nothing to read, before it lets the others move the watermark
    /// past that one. The default is 2 seconds.
    pub fn partition_idle(self, partition_idle: Duration) -> Self {
        Self { partition_idle, ..self }
    }

    /// Gives each record all the `kafka.` fields, and not only those that the table names, for the sake of its children
    /// and rebuilds.
    pub fn store_metadata(self, stores_metadata: bool) -> Self {
        Self { stores_metadata, ..self }
    }
}

pub(crate) struct KafkaSource {
    input: KafkaInput,
    /// It is made when the source is identified, and then given to the reader.
    connection: Option<Connection>,
    reading: Option<Reading>,
    /// The offsets that the table has stored, by partition.
    committed: Vec<i64>,
    /// Those of the last batch. They have been stored by the time that the next is asked for.
    submitted: Option<Vec<i64>>,
    group: Option<Group>,
    restarts: u32,
    catching_up: Option<CatchingUpToken>,
}

/// A reader on its thread, which stops when this is dropped.
struct Reading {
    chunks: ReaderThread,
    progress: Arc<Progress>,
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.progress.is_abandoned.store(true, SeqCst);
    }
}

fn offsets_of(position: &TopicPosition) -> Vec<i64> {
    position.partitions.iter().map(|partition| partition.next).collect()
}

/// The error for a topic that does not exist. A follower waits for it, as it does for a broker.
fn no_topic(topic: &KafkaTopic, follows: bool) -> Error {
    Error::new(if follows { "unavailable" } else { "not-found" }, format!("there is no topic {topic}"))
}

impl KafkaSource {
    pub fn new(context: &Context<'_>, input: &KafkaInput) -> Result<Self> {
        Ok(Self {
            group: input.group.as_ref().map(|group| Group::new(&input.topic, group)).transpose()?,
            input: input.clone(),
            connection: None,
            reading: None,
            committed: Vec::new(),
            submitted: None,
            restarts: 0,
            catching_up: Some(context.catching_up.token()),
        })
    }

    /// The table has a position for each partition, and so cannot go back for messages that it once passed over.
    fn check_since(&self, position: &TopicPosition) -> Result<()> {
        // No offset stands for such a time yet. Reading would start at the ends, and count messages from before it.
        let latest = wall_clock().max(0) as u64 / 1000 + SINCE_LEEWAY;
        if position.partitions.is_empty() && self.input.since.is_some_and(|since| since > latest) {
            let remedy = "start once that time has come, and note that a bare number is milliseconds";
            return Err(Error::new("usage", format!("--since is in the future for {}; {remedy}", self.input.topic)));
        }
        if position.partitions.is_empty() || self.input.since.is_none() || self.input.since == position.since {
            return Ok(());
        }
        let start = match position.since {
            Some(since) => TimeFormatter::utc().format(since as i64 * 1000),
            None => "its start".into(),
        };
        let cause = format!("the table has been reading {} from {start}", self.input.topic);
        let remedy = "leave it out to read on, or read earlier messages into a new table";
        Err(Error::new("usage", format!("{cause}, and --since only says where a first read starts; {remedy}")))
    }
}

impl Source for KafkaSource {
    async fn identify(&mut self, context: &Context<'_>) -> Result<Identity> {
        self.reading = None;
        let (topic, follows) = (self.input.topic.clone(), context.follows);
        let (connection, cluster) = blocking(move || {
            let connection = Connection::open(&topic)?;
            connection.partitions(&topic)?.ok_or_else(|| no_topic(&topic, follows))?;
            let cluster = connection.consumer.client().fetch_cluster_id(PATIENCE);
            let unknown = || Error::new("unavailable", format!("cannot reach {topic}: no broker names its cluster"));
            Ok((connection, cluster.ok_or_else(unknown)?))
        })
        .await?;
        self.connection = Some(connection);

        // A cluster is the same through any of its brokers. The URL finds the position if the cluster was replaced, so
        // that this is reported.
        let topic = &self.input.topic;
        let names = [format!("kafka\0{cluster}\0{}", topic.name()), format!("kafka\0{topic}")];
        let keys = names.map(|name| xxh3_128(name.as_bytes()).to_le_bytes());
        let newest = context.table.metadata(&keys).await?;
        let replaces = newest.as_ref().map(|position| position.version);
        let position = context.table.metadata(&keys[..1]).await?.or(newest);
        Ok(Identity { keys: keys.into(), start: Some(Start { replaces, position }) })
    }

    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<KeptFormats> {
        let ((), position) = context.table.decode_metadata::<(), TopicPosition>(position)?;
        let position =
            position.unwrap_or_else(|| TopicPosition { since: self.input.since, ..TopicPosition::default() });
        self.check_since(&position)?;
        self.committed = offsets_of(&position);
        self.submitted = None;
        let formats = position.formats.clone();
        let Some(connection) = self.connection.take() else { unreachable!("a source is identified before it seeks") };
        let progress = Arc::new(Progress::default());
        let reader = Reader::new(context, &self.input, connection, position, Arc::clone(&progress))?;
        // A total size, even 0, marks the source as not live, so that its commits are filled before they are closed.
        let chunks = encoding::spawn((!context.follows).then_some(0), reader, Arc::clone(&progress))
            .inspect_err(|_| progress.is_abandoned.store(true, SeqCst))?;
        self.reading = Some(Reading { chunks, progress });
        Ok(formats)
    }

    async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        let Some(Reading { chunks, progress }) = &mut self.reading else { return Ok(Next::Replaced) };
        if let Some(offsets) = self.submitted.take() {
            self.committed = offsets;
            self.restarts = 0;
        }
        context.health.set_lag(progress.lag(&self.committed));
        if let Some(group) = &mut self.group {
            group.report_if_due(context, &self.committed).await;
        }
        match chunks.next(context).await {
            Ok(Next::Batch(mut batch)) => {
                let decoded = positions::decode::<(), TopicPosition>(&batch.position).ok();
                self.submitted = decoded.and_then(|((), position)| position).as_ref().map(offsets_of);
                // A compacted topic keeps a tombstone for a while after it has dropped the message that it deletes.
                batch.submission.ignores_unknown_ids = crate::definition::has_message_key_as_id(context.table.job());
                if let Some(progress) = &mut batch.progress {
                    progress.total = None;
                }
                Ok(Next::Batch(batch))
            }
            Ok(Next::Idle) if progress.is_caught_up() => {
                self.catching_up = None;
                self.restarts = 0;
                Ok(Next::Idle)
            }
            Ok(Next::Idle) => {
                self.catching_up = Some(context.catching_up.token());
                Ok(Next::Pending)
            }
            Ok(Next::End) => {
                if let Some(group) = &mut self.group {
                    group.report_now(context, &self.committed).await;
                }
                Ok(Next::End)
            }
            Err(error) if error.code() == RESTART && self.restarts < MAX_RESTARTS => {
                tracing::debug!(%error, "reading again from the stored position");
                self.restarts += 1;
                Ok(Next::Replaced)
            }
            Err(error) if error.code() == RESTART => Err(Error::new("unavailable", error.to_string())),
            other => other,
        }
    }
}
