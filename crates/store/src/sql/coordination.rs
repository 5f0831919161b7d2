//! Counters, queues and leases in SQL.

use super::row::params;
use super::{Row, Sql, Transaction};
use crate::backend::{CounterBackend, LeaseBackend, QueueBackend, Reply, rules};
use crate::{Item, Lease, Reservation, Result};

/// A counter under its lock, with what has expired refunded.
struct Counter {
    tx: Transaction,
    name: String,
    key: Vec<u8>,
    total: i64,
}

impl Counter {
    async fn load(tx: Transaction, name: String) -> Result<Self> {
        let key = Vec::from(&*name);
        let total = tx.integer("SELECT total FROM @counters WHERE key = $1", params![&key]).await?.unwrap_or(0);
        let expire = "DELETE FROM @reservations WHERE key = $1 AND expires_at <= $2 RETURNING amount";
        let mut expired = tx.query(expire, params![&key, tx.now]).await?;
        let refunded =
            expired.iter_mut().try_fold(total, |total, row| row.integer().map(|held| rules::refund(total, held)))?;
        let mut counter = Self { tx, name, key, total };
        counter.set(refunded).await.map(|_| counter)
    }

    async fn set(&mut self, total: i64) -> Result<i64> {
        let upsert = "INSERT INTO @counters VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET total = $2";
        match std::mem::replace(&mut self.total, total) {
            before if before == total => 0,
            _ if total == 0 => self.tx.execute("DELETE FROM @counters WHERE key = $1", params![&self.key]).await?,
            _ => self.tx.execute(upsert, params![&self.key, total]).await?,
        };
        Ok(total)
    }

    async fn add(&mut self, delta: i64) -> Result<i64> {
        self.set(rules::add(&self.name, self.total, delta)?).await
    }
}

impl Sql {
    fn with_counter<T, F>(&self, key: &str, work: impl FnOnce(Counter) -> F + Send + 'static) -> Reply<'_, T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let name = key.to_owned();
        self.write("counter", key, |tx| async move { work(Counter::load(tx, name).await?).await })
    }

    /// Refunds the expired reservations of some counters, and says whether there may be more.
    pub(super) async fn refund_some(&self) -> Result<bool> {
        let due = "SELECT DISTINCT key FROM (SELECT key FROM @reservations WHERE expires_at <= $1 LIMIT 50) AS due";
        let mut keys = self.read(move |tx| async move { tx.query(due, params![tx.now]).await }).await?;
        for row in &mut keys {
            self.total(&row.text()?).await?;
        }
        Ok(!keys.is_empty())
    }
}

impl CounterBackend for Sql {
    fn total<'a>(&'a self, key: &'a str) -> Reply<'a, i64> {
        self.with_counter(key, |counter| async move { Ok(counter.total) })
    }

    fn add<'a>(&'a self, key: &'a str, delta: i64) -> Reply<'a, i64> {
        self.with_counter(key, move |mut counter| async move { counter.add(delta).await })
    }

    fn reserve<'a>(&'a self, reservation: &'a Reservation, limit: i64, ttl: Option<i64>) -> Reply<'a, bool> {
        let (id, amount) = (reservation.id() as i64, reservation.amount());
        self.with_counter(reservation.key(), move |mut counter| async move {
            let Some(total) = rules::reserve(counter.total, amount, limit) else { return Ok(false) };
            let Counter { tx, key, .. } = &counter;
            tx.execute("INSERT INTO @reservations VALUES ($1, $2, $3, $4)", params![key, id, amount, tx.expiry(ttl)])
                .await?;
            counter.set(total).await.map(|_| true)
        })
    }

    fn settle<'a>(&'a self, reservation: &'a Reservation, actual: i64) -> Reply<'a, (i64, bool)> {
        let (id, amount) = (reservation.id() as i64, reservation.amount());
        self.with_counter(reservation.key(), move |mut counter| async move {
            let delete = "DELETE FROM @reservations WHERE key = $1 AND id = $2 AND amount = $3";
            match counter.tx.execute(delete, params![&counter.key, id, amount]).await? {
                0 => Ok((counter.total, false)),
                _ => Ok((counter.add(actual - amount).await?, true)),
            }
        })
    }
}

/// The first `max` items, each with its arrival. A rank is a priority with its bits flipped, so lowest is first.
async fn first_items(tx: &Transaction, queue: &String, max: usize) -> Result<Vec<(i64, Item)>> {
    let select = "SELECT arrival, payload, rank, ts FROM @queued WHERE queue = $1 ORDER BY rank, ts, arrival LIMIT $2";
    let item = |mut row: Row| Ok((row.integer()?, Item::new(row.bytes()?, !row.integer()?, row.integer()?)));
    tx.query(select, params![queue, max as u64]).await?.into_iter().map(item).collect()
}

impl QueueBackend for Sql {
    fn enqueue<'a>(&'a self, queue: &'a str, payload: &'a [u8], priority: i64, ts: Option<i64>) -> Reply<'a, ()> {
        let (name, payload) = (queue.to_owned(), payload.to_vec());
        self.write("queue", queue, move |tx| async move {
            let insert = "INSERT INTO @queued VALUES ($1, $2, $3, coalesce((SELECT arrival + 1 FROM @queued
                WHERE queue = $1 AND rank = $2 AND ts = $3 ORDER BY arrival DESC LIMIT 1), 0), $4)";
            tx.execute(insert, params![&name, !priority, ts.unwrap_or(tx.now), &payload]).await.map(drop)
        })
    }

    fn drain<'a>(&'a self, queue: &'a str, max: usize) -> Reply<'a, Vec<Item>> {
        let name = queue.to_owned();
        self.write("queue", queue, move |tx| async move {
            let items = first_items(&tx, &name, max).await?;
            if let Some((arrival, last)) = items.last() {
                let delete = "DELETE FROM @queued WHERE queue = $1 AND (rank, ts, arrival) <= ($2, $3, $4)";
                tx.execute(delete, params![&name, !last.priority, last.ts, *arrival]).await?;
            }
            Ok(items.into_iter().map(|(_, item)| item).collect())
        })
    }

    fn peek<'a>(&'a self, queue: &'a str) -> Reply<'a, Option<Item>> {
        let name = queue.to_owned();
        self.read(|tx| async move { Ok(first_items(&tx, &name, 1).await?.pop().map(|(_, item)| item)) })
    }

    fn depth<'a>(&'a self, queue: &'a str) -> Reply<'a, u64> {
        let name = queue.to_owned();
        self.read(|tx| async move {
            let count = tx.integer("SELECT count(*) FROM @queued WHERE queue = $1", params![&name]).await?;
            Ok(count.unwrap_or(0).unsigned_abs())
        })
    }
}

const LIVE_LEASES: &str = "SELECT key, value, token, expires_at FROM @leases WHERE expires_at > $1";

fn lease(mut row: Row) -> Result<Lease> {
    Ok(Lease::new(row.text()?, row.bytes()?, row.unsigned()?, row.integer()?))
}

async fn is_held(tx: &Transaction, key: &Vec<u8>, token: Option<u64>) -> Result<bool> {
    let held = tx.integer("SELECT token FROM @leases WHERE key = $1 AND expires_at > $2", params![key, tx.now]).await?;
    Ok(held.is_some_and(|held| rules::holds(held as u64, token)))
}

impl LeaseBackend for Sql {
    fn grant<'a>(&'a self, id: &'a str, value: &'a [u8], ttl: i64, exclusive: bool) -> Reply<'a, Option<(u64, i64)>> {
        let (key, value) = (Vec::from(id), value.to_vec());
        self.write("lease", id, move |tx| async move {
            if exclusive && is_held(&tx, &key, None).await? {
                return Ok(None);
            }
            // An update, because it locks the row against the grants of other leases.
            let last =
                tx.integer("UPDATE @sequences SET last = last WHERE name = 'lease_token' RETURNING last", &[]).await?;
            let (token, expires_at) = (rules::next_token(last.unwrap_or(0) as u64, tx.now), tx.now.saturating_add(ttl));
            tx.execute("UPDATE @sequences SET last = $1 WHERE name = 'lease_token'", params![token]).await?;
            let upsert = "INSERT INTO @leases VALUES ($1, $2, $3, $4)
                ON CONFLICT (key) DO UPDATE SET token = $2, expires_at = $3, value = $4";
            tx.execute(upsert, params![&key, token, expires_at, &value]).await.map(|_| Some((token, expires_at)))
        })
    }

    fn renew<'a>(&'a self, id: &'a str, token: Option<u64>, ttl: i64) -> Reply<'a, Option<i64>> {
        let key = Vec::from(id);
        self.write("lease", id, move |tx| async move {
            let update = "UPDATE @leases SET expires_at = $2 WHERE key = $1";
            let expires_at = tx.now.saturating_add(ttl);
            let is_renewed =
                is_held(&tx, &key, token).await? && tx.execute(update, params![&key, expires_at]).await? > 0;
            Ok(is_renewed.then_some(expires_at))
        })
    }

    fn evict<'a>(&'a self, id: &'a str, token: Option<u64>) -> Reply<'a, bool> {
        let key = Vec::from(id);
        self.write("lease", id, move |tx| async move {
            let delete = "DELETE FROM @leases WHERE key = $1";
            Ok(is_held(&tx, &key, token).await? && tx.execute(delete, params![&key]).await? > 0)
        })
    }

    /// Under the lock, so that it never calls a lease expired whose renewal is about to commit.
    fn lease<'a>(&'a self, id: &'a str) -> Reply<'a, Option<Lease>> {
        let key = Vec::from(id);
        self.write("lease", id, |tx| async move {
            tx.row(&format!("{LIVE_LEASES} AND key = $2"), params![tx.now, &key]).await?.map(lease).transpose()
        })
    }

    fn list(&self) -> Reply<'_, Vec<Lease>> {
        self.read(|tx| async move { tx.query(LIVE_LEASES, params![tx.now]).await?.into_iter().map(lease).collect() })
    }
}
