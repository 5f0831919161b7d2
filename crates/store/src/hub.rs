//! Hands messages to the subscribers in this process.

use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::broadcast::{Receiver, Sender};

use crate::Received;
use crate::backend::{Inbox, Reply};

/// How far a subscriber may fall behind before it misses messages.
pub(crate) const BACKLOG: usize = 1024;
/// The position of a message from a backend that does not number them.
pub(crate) const UNNUMBERED: u64 = u64::MAX;

type Channel = Sender<(u64, Received)>;

#[derive(Default)]
pub(crate) struct Hub(Mutex<HashMap<String, Channel, RandomState>>);

pub(crate) struct Listener {
    hub: Arc<Hub>,
    channel: String,
    receiver: Option<Receiver<(u64, Received)>>,
    /// Messages up to this position were published before the subscription.
    pub after: u64,
}

impl Hub {
    pub fn listen(self: &Arc<Self>, channel: &str, backlog: usize) -> Listener {
        let receiver = self.0.lock().entry_ref(channel).or_insert_with(|| Sender::new(backlog)).subscribe();
        Listener { hub: Arc::clone(self), channel: channel.into(), receiver: Some(receiver), after: 0 }
    }

    /// Gives the number of listeners.
    pub fn send(&self, channel: &str, position: u64, message: &[u8]) -> u64 {
        // A send fails only if there is no listener.
        let send = |sender: &Sender<_>| sender.send((position, Received::Message(message.into()))).unwrap_or(0);
        self.0.lock().get(channel).map_or(0, send) as u64
    }

    /// Tells every listener that it may have missed something.
    #[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
    pub fn send_missed(&self) {
        for sender in self.0.lock().values() {
            // This fails only if the channel's last listener has gone.
            let _ = sender.send((UNNUMBERED, Received::Missed));
        }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub fn listeners(&self, channel: &str) -> u64 {
        self.0.lock().get(channel).map_or(0, Sender::receiver_count) as u64
    }

    #[cfg(feature = "sqlite")]
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    #[cfg(feature = "redis")]
    pub fn channels(&self) -> std::collections::BTreeSet<String> {
        self.0.lock().keys().cloned().collect()
    }
}

impl Inbox for Listener {
    fn receive(&mut self) -> Reply<'_, Received> {
        let (Some(receiver), after) = (&mut self.receiver, self.after) else {
            return Reply::ready(Ok(Received::Missed));
        };
        match receiver.try_recv() {
            Ok((position, received)) if position > after => return Reply::ready(Ok(received)),
            Err(TryRecvError::Lagged(_)) => return Reply::ready(Ok(Received::Missed)),
            _ => {}
        }
        Reply::later(async move {
            loop {
                match receiver.recv().await {
                    Ok((position, _)) if position <= after => {}
                    other => return Ok(other.map_or(Received::Missed, |(_, received)| received)),
                }
            }
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut channels = self.hub.0.lock();
        self.receiver = None;
        if channels.get(&self.channel).is_some_and(|sender| sender.receiver_count() == 0) {
            channels.remove(&self.channel);
        }
    }
}
