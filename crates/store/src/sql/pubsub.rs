//! Channels in SQL. Messages pass through a table, because a NOTIFY is small and SQLite has none.

use std::sync::Arc;
use std::time::Duration;

use super::row::params;
use super::{Database, Row, Sql, Transaction};
use crate::backend::{Inbox, PubSubBackend, Reply};
use crate::hub::{BACKLOG, Hub, Listener};
use crate::task::Task;
use crate::{Received, Result};

const KEPT_MS: i64 = 60_000;
const POLL: Duration = Duration::from_millis(250);
const MESSAGES: &str = "messages";

/// Brings the table's new messages to this store's subscribers, for as long as there are any.
pub(super) struct Relay {
    hub: Arc<Hub>,
    task: std::sync::OnceLock<Task>,
}

struct Subscriber {
    listener: Listener,
    _relay: Arc<Relay>,
}

impl Inbox for Subscriber {
    fn receive(&mut self) -> Reply<'_, Received> {
        self.listener.receive()
    }
}

async fn last_message(tx: &Transaction) -> Result<u64> {
    Ok(tx.integer("SELECT last FROM @sequences WHERE name = 'message'", &[]).await?.unwrap_or(0) as u64)
}

/// The number of the last message, and the first few after `cursor`.
async fn page(tx: Transaction, cursor: u64) -> Result<(u64, Vec<(u64, String, Vec<u8>)>)> {
    let select = "SELECT key, channel, payload FROM @messages WHERE key > $1 ORDER BY key LIMIT 64";
    let message = |mut row: Row| Ok((row.unsigned()?, row.text()?, row.bytes()?));
    let messages = tx.query(select, params![cursor]).await?.into_iter().map(message).collect::<Result<_>>()?;
    Ok((last_message(&tx).await?, messages))
}

async fn relay(database: Database, hub: Arc<Hub>, mut cursor: u64) {
    let mut wake_ups = database.listen(MESSAGES, "");
    let mut was_cut_off = false;
    loop {
        let (last, messages) = match database.in_time(database.read(move |tx| page(tx, cursor))).await {
            Ok(page) => page,
            Err(error) => {
                tracing::debug!(%error, "cannot read published messages; trying again");
                was_cut_off = true;
                tokio::time::sleep(POLL).await;
                continue;
            }
        };
        if std::mem::take(&mut was_cut_off) || messages.is_empty() && last != cursor {
            hub.send_missed();
        }
        if messages.is_empty() {
            cursor = last;
        }
        for (number, channel, payload) in messages {
            if std::mem::replace(&mut cursor, number) + 1 != number {
                hub.send_missed();
            }
            hub.send(&channel, number, &payload);
        }
        if cursor >= last {
            // A wake-up and a timeout both mean that it is time to read again.
            let _ = tokio::time::timeout(POLL, wake_ups.receive()).await;
        }
    }
}

impl PubSubBackend for Sql {
    fn publish<'a>(&'a self, channel: &'a str, message: &'a [u8]) -> Reply<'a, u64> {
        let listeners = self.relay.lock().upgrade().map_or(0, |relay| relay.hub.listeners(channel));
        let (channel, message) = (channel.to_owned(), message.to_vec());
        self.write(MESSAGES, "", move |tx| async move {
            let next = "UPDATE @sequences SET last = last + 1 WHERE name = 'message' RETURNING last";
            let (number, expires_at) = (tx.integer(next, &[]).await?, tx.expiry(Some(KEPT_MS)));
            tx.notify(MESSAGES, "");
            let insert = "INSERT INTO @messages VALUES ($1, $2, $3, $4)";
            tx.execute(insert, params![number, &channel, expires_at, &message]).await.map(|_| listeners)
        })
    }

    fn subscribe<'a>(&'a self, channel: &'a str) -> Reply<'a, Box<dyn Inbox>> {
        let shared = {
            let mut known = self.relay.lock();
            let shared =
                known.upgrade().unwrap_or_else(|| Arc::new(Relay { hub: Arc::default(), task: Default::default() }));
            *known = Arc::downgrade(&shared);
            shared
        };
        let mut listener = shared.hub.listen(channel, BACKLOG);
        Reply::later(async move {
            listener.after = self.read(|tx| async move { last_message(&tx).await }).await?;
            shared
                .task
                .get_or_init(|| Task::spawn(relay(self.database.clone(), Arc::clone(&shared.hub), listener.after)));
            Ok(Box::new(Subscriber { listener, _relay: shared }) as Box<dyn Inbox>)
        })
    }
}
