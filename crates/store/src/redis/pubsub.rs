//! Channels on Redis. One connection carries all the subscriptions of a store.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{PushInfo, PushKind, RedisResult, Value, cmd};
use tokio::sync::{Mutex, Notify};

use super::Redis;
use super::reply::failure;
use super::router::{Connection, Router};
use crate::backend::{Inbox, PubSubBackend, Reply};
use crate::hub::{BACKLOG, Hub, Listener, UNNUMBERED};
use crate::store::within;
use crate::task::Task;
use crate::{Received, Result};

/// How often the connection is tested, or made anew while the server is down.
const CHECK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Subscriber {
    shared: Arc<Shared>,
    /// The task that checks the connection, and subscribes again after it was lost.
    keeper: OnceLock<Task>,
}

struct Shared {
    router: Arc<Router>,
    /// Channels are not kept apart by database, so this names it. In a cluster, publishers and
    /// subscribers also meet at the node that has its slot, which keeps their messages in one order.
    prefix: String,
    hub: Arc<Hub>,
    /// The connection, with the channels that the server has it subscribed to.
    line: Mutex<Option<(Connection, BTreeSet<String>)>>,
    wake_keeper: Arc<Notify>,
    /// Whether the server may still count a subscriber that has left.
    has_left: Arc<AtomicBool>,
}

struct Subscription {
    listener: Listener,
    /// It is dropped after the listener, so that the keeper finds that gone.
    _leave_guard: LeaveGuard,
}

/// When it is dropped, it tells the keeper that a subscriber has left.
struct LeaveGuard {
    wake_keeper: Arc<Notify>,
    has_left: Arc<AtomicBool>,
}

impl Drop for LeaveGuard {
    fn drop(&mut self) {
        self.has_left.store(true, Ordering::SeqCst);
        self.wake_keeper.notify_one();
    }
}

impl Inbox for Subscription {
    fn receive(&mut self) -> Reply<'_, Received> {
        self.listener.receive()
    }
}

impl Shared {
    async fn dial(&self) -> Result<Connection> {
        // Any command finds the node that has the slot now. Its reply does not matter, even if that is a refusal.
        let _ = self.router.send(&self.prefix, cmd("EXISTS").arg(&self.prefix)).await?;
        let (hub, wake_keeper) = (Arc::clone(&self.hub), Arc::clone(&self.wake_keeper));
        let on_push = move |push: PushInfo| match (push.kind, &push.data[..]) {
            (PushKind::Message, [Value::BulkString(channel), Value::BulkString(message)]) => {
                hub.send(&String::from_utf8_lossy(channel), UNNUMBERED, message);
            }
            (PushKind::Disconnection, _) => wake_keeper.notify_one(),
            _ => {}
        };
        self.router.dial(&self.router.owner(&self.prefix), on_push).await
    }

    /// Subscribes and unsubscribes until the server has exactly the hub's channels, and `more`. A failure or a
    /// cancellation closes the connection.
    async fn resubscribe(&self, line: &mut Option<(Connection, BTreeSet<String>)>, more: Option<&str>) -> Result<()> {
        let wanted: BTreeSet<_> = self.hub.channels().into_iter().chain(more.map(Into::into)).collect();
        let alive = line.take().filter(|(connection, _)| connection.is_alive());
        if wanted.is_empty() {
            return Ok(());
        }
        let is_new = alive.is_none();
        let (mut connection, held) =
            if let Some(alive) = alive { alive } else { (self.dial().await?, BTreeSet::new()) };
        let checked = |result: RedisResult<()>| result.map_err(|error| failure(&self.router.name, "", &error));
        for channel in wanted.difference(&held) {
            checked(connection.link.subscribe(channel).await)?;
        }
        for channel in held.difference(&wanted) {
            checked(connection.link.unsubscribe(channel).await)?;
        }
        checked(cmd("PING").exec_async(&mut connection.link).await)?;
        if is_new {
            self.hub.send_missed();
        }
        *line = Some((connection, wanted));
        Ok(())
    }

    async fn keep(self: Arc<Self>) {
        loop {
            // A notification and a timeout both mean that it is time to check.
            let _ = tokio::time::timeout(CHECK_EVERY, self.wake_keeper.notified()).await;
            let mut line = self.line.lock().await;
            if let Err(error) = within(self.router.timeout, &self.router.name, self.resubscribe(&mut line, None)).await
            {
                drop(line);
                tracing::debug!(%error, "cannot keep up the subscriptions; connecting again");
                tokio::time::sleep(CHECK_EVERY / 5).await;
            }
        }
    }
}

impl Subscriber {
    pub fn new(router: Arc<Router>, namespace: &str) -> Self {
        let prefix = format!("{namespace}:{}", router.database());
        let shared = Shared {
            router,
            prefix,
            hub: Arc::default(),
            line: Mutex::default(),
            wake_keeper: Arc::default(),
            has_left: Arc::default(),
        };
        Self { shared: Arc::new(shared), keeper: OnceLock::new() }
    }

    pub fn channel(&self, kind: &str, name: &str) -> String {
        [&*self.shared.prefix, kind, name].join(":")
    }

    pub async fn subscribe(&self, channel: String, backlog: usize) -> Result<Box<dyn Inbox>> {
        let shared = &self.shared;
        self.keeper.get_or_init(|| Task::spawn(Arc::clone(shared).keep()));
        let mut line = shared.line.lock().await;
        shared.resubscribe(&mut line, Some(&channel)).await?;
        let listener = shared.hub.listen(&channel, backlog);
        Ok(Box::new(Subscription {
            listener,
            _leave_guard: LeaveGuard {
                wake_keeper: Arc::clone(&shared.wake_keeper),
                has_left: Arc::clone(&shared.has_left),
            },
        }))
    }
}

impl PubSubBackend for Redis {
    fn publish<'a>(&'a self, channel: &'a str, message: &'a [u8]) -> Reply<'a, u64> {
        let (shared, channel) = (&self.subscriber.shared, self.subscriber.channel("channel", channel));
        Reply::later(async move {
            if shared.has_left.swap(false, Ordering::SeqCst) {
                // A failure closes the connection, so the server stops counting the subscriber either way.
                if let Err(error) = shared.resubscribe(&mut *shared.line.lock().await, None).await {
                    tracing::debug!(%error, "cannot unsubscribe before publishing");
                }
            }
            self.send(&shared.prefix, cmd("PUBLISH").arg(channel).arg(message)).await?.unsigned()
        })
    }

    fn subscribe<'a>(&'a self, channel: &'a str) -> Reply<'a, Box<dyn Inbox>> {
        Reply::later(self.subscriber.subscribe(self.subscriber.channel("channel", channel), BACKLOG))
    }
}
