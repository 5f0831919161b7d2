//! Counters, queues and leases on Redis.

use redis::cmd;

use super::Redis;
use super::reply::Fields;
use super::script::{Call, script};
use crate::backend::{CounterBackend, LeaseBackend, QueueBackend, Reply, rules};
use crate::{Item, Lease, Reservation, Result};

impl Redis {
    /// Gives the total, and whether the step was taken.
    async fn count(
        &self,
        name: &str,
        step: &str,
        delta: i64,
        args: impl FnOnce(Call<'_>) -> Call<'_>,
    ) -> Result<(i64, bool)> {
        let key = self.key("counter", name);
        let call = script!("common", "counter").on(&key, &[":held"]).arg(step).arg(delta);
        let mut reply = args(call).run(self).await?.list()?;
        match (reply.integer()?, reply.integer()?) {
            (_, -1) => Err(rules::overflow(name, delta)),
            (total, is_taken) => Ok((total, is_taken > 0)),
        }
    }

    async fn on_leases<T>(
        &self,
        step: &str,
        args: impl FnOnce(Call<'_>) -> Call<'_>,
        read: fn(Fields<'_>) -> Result<T>,
    ) -> Result<T> {
        let key = self.key("leases", &self.namespace);
        read(args(script!("common", "leases").on(&key, &[":expiry", ":token"]).arg(step)).run(self).await?)
    }

    pub(super) async fn reclaim_leases(&self) -> Result<bool> {
        self.on_leases("reclaim", |call| call, |mut reply| reply.flag()).await
    }
}

fn hold(reservation: &Reservation) -> String {
    format!("{}:{}", reservation.amount(), reservation.id())
}

impl CounterBackend for Redis {
    fn total<'a>(&'a self, key: &'a str) -> Reply<'a, i64> {
        Reply::later(async move { Ok(self.count(key, "total", 0, |call| call).await?.0) })
    }

    fn add<'a>(&'a self, key: &'a str, delta: i64) -> Reply<'a, i64> {
        Reply::later(async move { Ok(self.count(key, "add", delta, |call| call).await?.0) })
    }

    fn reserve<'a>(&'a self, reservation: &'a Reservation, limit: i64, ttl: Option<i64>) -> Reply<'a, bool> {
        Reply::later(async move {
            let (key, amount) = (reservation.key(), reservation.amount());
            let Some(ceiling) = limit.checked_sub(amount) else { return Ok(false) };
            Ok(self
                .count(key, "reserve", amount, |call| call.arg(hold(reservation)).arg(ceiling).optional(ttl))
                .await?
                .1)
        })
    }

    fn settle<'a>(&'a self, reservation: &'a Reservation, actual: i64) -> Reply<'a, (i64, bool)> {
        let delta = actual - reservation.amount();
        Reply::later(self.count(reservation.key(), "settle", delta, |call| call.arg(hold(reservation))))
    }
}

/// Sixteen hexadecimal digits that sort as the integers do. A score is a double, and would not.
fn sortable(integer: i64) -> String {
    format!("{:016x}", integer as u64 ^ 1 << 63)
}

/// A member is the flipped priority, the time and the arrival, in 16 digits each, and then the payload.
fn item(members: &mut Fields<'_>) -> Result<Item> {
    let member = members.bytes()?;
    let integer =
        |at| Some((u64::from_str_radix(str::from_utf8(member.get(at..at + 16)?).ok()?, 16).ok()? ^ 1 << 63) as i64);
    let item = || Some(Item::new(member.get(48..)?.into(), !integer(0)?, integer(16)?));
    item().ok_or_else(|| members.malformed())
}

impl QueueBackend for Redis {
    fn enqueue<'a>(&'a self, queue: &'a str, payload: &'a [u8], priority: i64, ts: Option<i64>) -> Reply<'a, ()> {
        Reply::later(async move {
            let key = self.key("queue", queue);
            let call = script!("common", "queue_enqueue").on(&key, &[":arrivals"]);
            call.arg(sortable(!priority)).optional(ts.map(sortable)).arg(payload).run(self).await.map(drop)
        })
    }

    fn drain<'a>(&'a self, queue: &'a str, max: usize) -> Reply<'a, Vec<Item>> {
        let key = self.key("queue", queue);
        Reply::later(async move {
            script!("queue_drain").on(&key, &[":arrivals"]).arg(max - 1).run(self).await?.list()?.each(item)
        })
    }

    fn peek<'a>(&'a self, queue: &'a str) -> Reply<'a, Option<Item>> {
        let key = self.key("queue", queue);
        Reply::later(async move {
            Ok(self.send(&key, cmd("ZRANGE").arg(&key).arg(0).arg(0)).await?.list()?.each(item)?.pop())
        })
    }

    fn depth<'a>(&'a self, queue: &'a str) -> Reply<'a, u64> {
        let key = self.key("queue", queue);
        Reply::later(async move { self.send(&key, cmd("ZCARD").arg(&key)).await?.unsigned() })
    }
}

fn leases(mut reply: Fields<'_>) -> Result<Vec<Lease>> {
    reply.list()?.each(|lease| Ok(Lease::new(lease.text()?, lease.bytes()?, lease.unsigned()?, lease.integer()?)))
}

impl LeaseBackend for Redis {
    fn grant<'a>(&'a self, id: &'a str, value: &'a [u8], ttl: i64, exclusive: bool) -> Reply<'a, Option<(u64, i64)>> {
        let step = if exclusive { "acquire" } else { "register" };
        let granted =
            |mut reply: Fields<'_>| Ok(reply.list()?.each(|grant| Ok((grant.unsigned()?, grant.integer()?)))?.pop());
        Reply::later(self.on_leases(step, move |call| call.arg(id).arg(value).arg(ttl), granted))
    }

    fn renew<'a>(&'a self, id: &'a str, token: Option<u64>, ttl: i64) -> Reply<'a, Option<i64>> {
        Reply::later(self.on_leases(
            "renew",
            move |call| call.arg(id).optional(token).arg(ttl),
            |mut reply| reply.optional_integer(),
        ))
    }

    fn evict<'a>(&'a self, id: &'a str, token: Option<u64>) -> Reply<'a, bool> {
        Reply::later(self.on_leases("evict", move |call| call.arg(id).optional(token), |mut reply| reply.flag()))
    }

    fn lease<'a>(&'a self, id: &'a str) -> Reply<'a, Option<Lease>> {
        Reply::later(self.on_leases("get", move |call| call.arg(id), |reply| Ok(leases(reply)?.pop())))
    }

    fn list(&self) -> Reply<'_, Vec<Lease>> {
        Reply::later(self.on_leases("list", |call| call, leases))
    }
}
