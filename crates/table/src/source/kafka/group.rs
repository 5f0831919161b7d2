//! Reports the offsets that a table has stored to a consumer group, where lag monitors look for them.
//!
//! Nothing depends on a report, so one that fails is only a warning, and reading never waits for one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer};
use tokio::task::JoinHandle;

use crate::kafka::{Connection, KafkaTopic, blocking, partition_list};
use crate::source::Context;
use crate::{Error, Notice, Result};

const INTERVAL: Duration = Duration::from_secs(1);
/// Kafka forgets the offsets of a group with no members after a while, so even unchanged ones are reported again.
const REMINDER: Duration = Duration::from_secs(600);

pub(super) struct Group {
    topic: KafkaTopic,
    name: String,
    connection: Arc<Connection>,
    under_way: Option<JoinHandle<Result<()>>>,
    /// The offsets of the last report, unless it failed.
    reported: Vec<i64>,
    reported_at: Instant,
    has_warned: bool,
}

impl Group {
    pub fn new(topic: &KafkaTopic, name: &str) -> Result<Self> {
        if name.is_empty() {
            return Err(Error::new("invalid", "a consumer group needs a name"));
        }
        Ok(Self {
            topic: topic.clone(),
            name: name.into(),
            connection: Arc::new(Connection::open_with(topic, &[("group.id", name)])?),
            under_way: None,
            reported: Vec::new(),
            reported_at: Instant::now(),
            has_warned: false,
        })
    }

    pub async fn report_if_due(&mut self, context: &Context<'_>, offsets: &[i64]) {
        if self.under_way.as_ref().is_some_and(|report| !report.is_finished()) {
            return;
        }
        self.finish_report(context).await;
        let interval = if offsets == self.reported { REMINDER } else { INTERVAL };
        if self.reported_at.elapsed() >= interval {
            self.start_report(offsets);
        }
    }

    pub async fn report_now(&mut self, context: &Context<'_>, offsets: &[i64]) {
        self.finish_report(context).await;
        self.start_report(offsets);
        self.finish_report(context).await;
    }

    fn start_report(&mut self, offsets: &[i64]) {
        if offsets.is_empty() {
            return;
        }
        self.reported = offsets.into();
        self.reported_at = Instant::now();
        let connection = Arc::clone(&self.connection);
        let list = partition_list(&self.topic, offsets.iter().copied().map(Offset::Offset).enumerate());
        self.under_way = Some(tokio::spawn(blocking(move || {
            let committed = list.and_then(|list| connection.consumer.commit(&list, CommitMode::Sync));
            // Events would otherwise pile up.
            while connection.consumer.poll(Duration::from_millis(1)).is_some() {}
            committed.map_err(|error| connection.explain(&error))
        })));
    }

    async fn finish_report(&mut self, context: &Context<'_>) {
        let Some(report) = self.under_way.take() else { return };
        let Ok(Err(error)) = report.await else {
            self.has_warned = false;
            return;
        };
        self.reported.clear();
        if !std::mem::replace(&mut self.has_warned, true) {
            let warning = format!("the offsets could not be reported to the group {:?}: {error}", self.name);
            context.notify(Notice::Warning(&warning));
        }
    }
}
