//! Channels.

use std::sync::Arc;

use crate::backend::{Backend, Inbox, PubSubBackend};
use crate::{Result, Store, limits};

/// Channels that deliver in order, at most once, to whoever is subscribed.
#[derive(Clone, Debug)]
pub struct PubSub(pub(crate) Store);

/// What a [`Subscription`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Received {
    /// The next message.
    Message(Arc<[u8]>),
    /// Messages may be missing here: the subscriber fell 1,024 behind, or its connection was made anew.
    Missed,
}

/// The messages of one channel. Dropping it unsubscribes.
pub struct Subscription {
    inbox: Box<dyn Inbox>,
    /// Keeps the connections open.
    _store: Store,
}

impl Subscription {
    /// Waits for what comes next, through any outage. Cancelling the wait loses nothing.
    #[inline]
    pub async fn receive(&mut self) -> Result<Received> {
        self.inbox.receive().await
    }
}

impl PubSub {
    #[inline]
    fn port(&self, channel: &str) -> Result<&dyn PubSubBackend> {
        limits::name(channel).and_then(|()| self.0.port("pub/sub", Backend::pubsub))
    }

    /// Sends a message. It gives the number of subscribers that the backend knows of, and there may be more.
    #[inline]
    pub async fn publish(&self, channel: &str, message: impl AsRef<[u8]>) -> Result<u64> {
        limits::message(message.as_ref())?;
        self.0.write(self.port(channel)?.publish(channel, message.as_ref())).await
    }

    /// Subscribes to what is published once this returns.
    pub async fn subscribe(&self, channel: &str) -> Result<Subscription> {
        Ok(Subscription { inbox: self.0.read(self.port(channel)?.subscribe(channel)).await?, _store: self.0.clone() })
    }
}
