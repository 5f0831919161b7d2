//! Counters, queues and leases.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{answers, missing, requests};
use crate::app::Shared;
use crate::problem::{Problem, Result};
use crate::wire::{Given, Payload, Query, limit, ttl};

requests! {
    pub(crate) struct Addition {
        delta: i64,
    }

    pub(crate) struct Estimate {
        amount: i64,
        limit: i64,
        /// The amount comes back unless it is reconciled within this time.
        ttl_ms: Option<u64>,
    }

    pub(crate) struct Actual {
        reservation: String,
        /// 0 gives the whole amount back.
        actual: i64,
    }

    pub(crate) struct NewItem {
        payload: Payload,
        /// Higher comes first. The default is 0.
        priority: Option<i64>,
        /// Within a priority, earlier comes first. The default is now, in milliseconds.
        ts: Option<i64>,
    }

    pub(crate) struct Draining {
        /// From 1 to 10,000.
        max: usize,
    }

    pub(crate) struct Claim {
        value: Option<Payload>,
        ttl_ms: u64,
    }

    pub(crate) struct Renewal {
        ttl_ms: u64,
        /// Renews only that grant, and not a later holder's.
        token: Option<u64>,
    }
}

answers! {
    pub(crate) struct Total {
        total: i64,
    }

    pub(crate) struct Reserved {
        /// Null if the amount does not fit.
        reservation: Option<String>,
    }

    pub(crate) struct Settlement {
        total: i64,
        /// False if it had been settled, or had expired.
        settled: bool,
    }

    pub(crate) struct Item {
        payload: Payload,
        priority: i64,
        ts: i64,
    }

    pub(crate) struct Queue {
        depth: u64,
        first: Option<Item>,
    }

    pub(crate) struct Items {
        items: Vec<Item>,
    }

    pub(crate) struct Lease {
        id: String,
        value: Payload,
        /// Higher than that of any lease granted before.
        token: u64,
        /// In milliseconds since 1970.
        expires_at: i64,
    }

    pub(crate) struct Leases {
        leases: Vec<Lease>,
    }

    pub(crate) struct Renewed {
        expires_at: i64,
    }
}

fn item(item: retide_store::Item) -> Item {
    Item { payload: Payload::of(item.payload), priority: item.priority, ts: item.ts }
}

fn lease(lease: retide_store::Lease) -> Lease {
    Lease { id: lease.id, value: Payload::of(lease.value), token: lease.token, expires_at: lease.expires_at }
}

/// A counter's total, with what is reserved.
#[utoipa::path(get, path = "/v1/counters/{key}", tag = "coordination", responses((status = 200, body = Total)))]
pub(crate) async fn get_counter(State(app): Shared, Path(key): Path<String>) -> Result<Json<Total>> {
    Ok(Json(Total { total: app.store.counters().get(&key).await? }))
}

/// Adds to a counter.
#[utoipa::path(post, path = "/v1/counters/{key}", tag = "coordination", request_body = Addition, responses((status = 200, body = Total)))]
pub(crate) async fn add_to_counter(
    State(app): Shared,
    Path(key): Path<String>,
    Given(given): Given<Addition>,
) -> Result<Json<Total>> {
    Ok(Json(Total { total: app.store.counters().incrby(&key, given.delta).await? }))
}

/// Adds an amount, if the total is then at most the limit.
#[utoipa::path(post, path = "/v1/counters/{key}/reserve", tag = "coordination", request_body = Estimate, responses((status = 200, body = Reserved)))]
pub(crate) async fn reserve(
    State(app): Shared,
    Path(key): Path<String>,
    Given(given): Given<Estimate>,
) -> Result<Json<Reserved>> {
    let held = app.store.counters().reserve(&key, given.amount, given.limit, ttl(given.ttl_ms)).await?;
    Ok(Json(Reserved { reservation: held.map(|held| format!("{}_{}", held.id(), held.amount())) }))
}

/// Replaces a reserved amount with the actual one, once, however often it is called.
#[utoipa::path(post, path = "/v1/counters/{key}/reconcile", tag = "coordination", request_body = Actual, responses((status = 200, body = Settlement)))]
pub(crate) async fn reconcile(
    State(app): Shared,
    Path(key): Path<String>,
    Given(given): Given<Actual>,
) -> Result<Json<Settlement>> {
    let parts =
        given.reservation.split_once('_').and_then(|(id, amount)| Some((id.parse().ok()?, amount.parse().ok()?)));
    let (id, amount) = parts.ok_or_else(|| Problem::invalid("the reservation must be one that reserve gave"))?;
    let done = app.store.counters().reconcile(&retide_store::Reservation::new(&key, id, amount), given.actual).await?;
    Ok(Json(Settlement { total: done.total, settled: done.settled }))
}

/// A queue's depth, and its first item, which stays.
#[utoipa::path(get, path = "/v1/queues/{name}", tag = "coordination", responses((status = 200, body = Queue)))]
pub(crate) async fn get_queue(State(app): Shared, Path(name): Path<String>) -> Result<Json<Queue>> {
    let queue = app.store.queue(&name);
    Ok(Json(Queue { depth: queue.depth().await?, first: queue.peek().await?.map(item) }))
}

/// Adds an item.
#[utoipa::path(post, path = "/v1/queues/{name}", tag = "coordination", request_body = NewItem, responses((status = 204)))]
pub(crate) async fn enqueue(
    State(app): Shared,
    Path(name): Path<String>,
    Given(given): Given<NewItem>,
) -> Result<StatusCode> {
    app.store.queue(&name).enqueue(given.payload.bytes()?, given.priority.unwrap_or(0), given.ts).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Removes the first items, and gives them. No other caller gets them, even if this answer is lost.
#[utoipa::path(post, path = "/v1/queues/{name}/drain", tag = "coordination", request_body = Draining, responses((status = 200, body = Items)))]
pub(crate) async fn drain(
    State(app): Shared,
    Path(name): Path<String>,
    Given(given): Given<Draining>,
) -> Result<Json<Items>> {
    Ok(Json(Items {
        items: app.store.queue(&name).drain(limit(Some(given.max))?).await?.into_iter().map(item).collect(),
    }))
}

/// The live leases, by id.
#[utoipa::path(get, path = "/v1/leases", tag = "coordination", responses((status = 200, body = Leases)))]
pub(crate) async fn list_leases(State(app): Shared) -> Result<Json<Leases>> {
    Ok(Json(Leases { leases: app.store.leases().list().await?.into_iter().map(lease).collect() }))
}

/// A live lease.
#[utoipa::path(get, path = "/v1/leases/{id}", tag = "coordination", responses((status = 200, body = Lease)))]
pub(crate) async fn get_lease(State(app): Shared, Path(id): Path<String>) -> Result<Json<Lease>> {
    Ok(Json(lease(app.store.leases().get(&id).await?.ok_or_else(|| missing("live lease", &id))?)))
}

impl Claim {
    fn parts(self) -> Result<(Vec<u8>, Duration)> {
        Ok((self.value.map_or(Ok(Vec::new()), Payload::bytes)?, Duration::from_millis(self.ttl_ms)))
    }
}

/// Takes a lease. It is a conflict if somebody holds it.
#[utoipa::path(post, path = "/v1/leases/{id}", tag = "coordination", request_body = Claim, responses((status = 200, body = Lease)))]
pub(crate) async fn acquire_lease(
    State(app): Shared,
    Path(id): Path<String>,
    Given(claim): Given<Claim>,
) -> Result<Json<Lease>> {
    let (value, ttl) = claim.parts()?;
    let held = app.store.leases().acquire(&id, value, ttl).await?;
    Ok(Json(lease(held.ok_or_else(|| Problem::new("conflict", format!("somebody holds the lease {id:?}")))?)))
}

/// Takes a lease, from whoever holds it.
#[utoipa::path(put, path = "/v1/leases/{id}", tag = "coordination", request_body = Claim, responses((status = 200, body = Lease)))]
pub(crate) async fn register_lease(
    State(app): Shared,
    Path(id): Path<String>,
    Given(claim): Given<Claim>,
) -> Result<Json<Lease>> {
    let (value, ttl) = claim.parts()?;
    Ok(Json(lease(app.store.leases().register(&id, value, ttl).await?)))
}

/// Makes a live lease last longer. It never revives one.
#[utoipa::path(post, path = "/v1/leases/{id}/renew", tag = "coordination", request_body = Renewal, responses((status = 200, body = Renewed)))]
pub(crate) async fn renew_lease(
    State(app): Shared,
    Path(id): Path<String>,
    Given(given): Given<Renewal>,
) -> Result<Json<Renewed>> {
    let expires_at = app.store.leases().renew(&id, given.token, Duration::from_millis(given.ttl_ms)).await?;
    Ok(Json(Renewed { expires_at: expires_at.ok_or_else(|| missing("such grant of the lease", &id))? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Grant {
    /// Ends only that grant, and not a later holder's.
    token: Option<u64>,
}

/// Ends a live lease.
#[utoipa::path(delete, path = "/v1/leases/{id}", tag = "coordination", params(Grant), responses((status = 204)))]
pub(crate) async fn evict_lease(
    State(app): Shared,
    Path(id): Path<String>,
    Query(grant): Query<Grant>,
) -> Result<StatusCode> {
    if app.store.leases().evict(&id, grant.token).await? {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(missing("such grant of the lease", &id))
    }
}
