//! Latest state, values by key, and channels.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::response::sse::Event;
use retide_store::internal::parse_exact_json;
use retide_store::latest::{self, EventTime};
use retide_store::{Received, Subscription};
use retide_table::internal::json;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{answers, missing, requests};
use crate::app::Shared;
use crate::events::{self, Feed};
use crate::problem::{Problem, Result};
use crate::wire::{Given, Payload, ttl};

/// JSON as it was written, so that no number is rounded.
type Exact = Box<RawValue>;

/// A null value differs from none.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Exact>, D::Error> {
    Exact::deserialize(deserializer).map(Some)
}

requests! {
    #[derive(Clone, Copy, serde::Serialize)]
    #[serde(rename_all = "lowercase")]
    pub(crate) enum Kind {
        Upsert,
        Terminal,
    }

    pub(crate) struct Transition {
        kind: Kind,
        /// In any unit. An integer is exact over 64 bits.
        #[schema(value_type = f64)]
        event_time: Exact,
        /// Only of an upsert.
        #[serde(default, deserialize_with = "present")]
        #[schema(value_type = Option<Value>)]
        value: Option<Exact>,
        reason: Option<String>,
        /// Makes a retry `replayed`, and other content a conflict.
        operation_id: Option<String>,
        /// 0 is for good. The default is 5 minutes for an upsert, and 7 days for a terminal.
        ttl_ms: Option<u64>,
    }

    #[derive(serde::Serialize)]
    pub(crate) struct Stored {
        value: Payload,
        /// Without it, the value stays for good.
        ttl_ms: Option<u64>,
    }

    #[derive(serde::Serialize)]
    pub(crate) struct Message {
        message: Payload,
    }
}

answers! {
    pub(crate) struct Mark {
        kind: Kind,
        #[schema(value_type = f64)]
        event_time: Exact,
    }

    pub(crate) struct Decision {
        /// `applied`, `refreshed`, `replayed`, `stale` or `blocked-by-terminal`.
        status: &'static str,
        accepted: bool,
        changed: bool,
        previous: Option<Mark>,
        current: Mark,
    }

    pub(crate) struct Latest {
        kind: Kind,
        #[schema(value_type = f64)]
        event_time: Exact,
        #[schema(value_type = f64)]
        received_at: Exact,
        #[serde(skip_serializing_if = "Option::is_none")]
        value: Option<Value>,
        reason: Option<String>,
        operation_id: Option<String>,
    }

    pub(crate) struct Published {
        /// Those that the store knows of. There may be more.
        subscribers: u64,
    }
}

fn exact(time: EventTime) -> Exact {
    json::raw(time.to_string())
}

fn mark(latest::Mark { kind, event_time }: latest::Mark) -> Mark {
    Mark {
        kind: if kind == latest::Kind::Upsert { Kind::Upsert } else { Kind::Terminal },
        event_time: exact(event_time),
    }
}

/// A key's latest state.
#[utoipa::path(get, path = "/v1/latest/{key}", tag = "latest", responses((status = 200, body = Latest)))]
pub(crate) async fn get_latest(State(app): Shared, Path(key): Path<String>) -> Result<Json<Latest>> {
    let record = app.store.latest().get(&key).await?.ok_or_else(|| missing("latest state of", &key))?;
    let Mark { kind, event_time } = mark(latest::Mark { kind: record.kind, event_time: record.event_time });
    Ok(Json(Latest {
        kind,
        event_time,
        received_at: exact(record.received_at),
        value: record.value,
        reason: record.reason,
        operation_id: record.operation_id,
    }))
}

/// Judges a transition against the key's record, and stores it if it wins.
#[utoipa::path(post, path = "/v1/latest/{key}", tag = "latest", request_body = Transition, responses((status = 200, body = Decision)))]
pub(crate) async fn apply_transition(
    State(app): Shared,
    Path(key): Path<String>,
    Given(given): Given<Transition>,
) -> Result<Json<Decision>> {
    let value = given.value.map(|value| parse_exact_json(value.get())).transpose()?;
    let time = given.event_time.get().parse::<EventTime>()?;
    let mut transition = match given.kind {
        Kind::Upsert => latest::Transition::upsert(&key, time),
        Kind::Terminal => latest::Transition::terminal(&key, time),
    };
    if let Some(value) = &value {
        transition = transition.value(value);
    }
    if let Some(reason) = &given.reason {
        transition = transition.reason(reason);
    }
    if let Some(operation_id) = &given.operation_id {
        transition = transition.operation_id(operation_id);
    }
    let mut port = app.store.latest::<Value>();
    if let Some(ttl) = ttl(given.ttl_ms) {
        port = port.upsert_ttl(ttl).terminal_ttl(ttl);
    }
    let outcome = port.apply(transition).await?;
    Ok(Json(Decision {
        status: outcome.status.name(),
        accepted: outcome.accepted(),
        changed: outcome.changed(),
        previous: outcome.previous.map(mark),
        current: mark(outcome.current),
    }))
}

/// A value, and what is left of its TTL.
#[utoipa::path(get, path = "/v1/kv/{key}", tag = "coordination", responses((status = 200, body = Stored)))]
pub(crate) async fn get_value(State(app): Shared, Path(key): Path<String>) -> Result<Json<Stored>> {
    let left = app.store.kv().ttl(&key).await?;
    let value = app.store.kv().get(&key).await?.ok_or_else(|| missing("key", &key))?;
    Ok(Json(Stored { value: Payload::of(value), ttl_ms: left.map(|left| left.as_millis() as u64) }))
}

/// Sets a value, and replaces its TTL.
#[utoipa::path(put, path = "/v1/kv/{key}", tag = "coordination", request_body = Stored, responses((status = 204)))]
pub(crate) async fn set_value(
    State(app): Shared,
    Path(key): Path<String>,
    Given(given): Given<Stored>,
) -> Result<StatusCode> {
    app.store.kv().set(&key, given.value.bytes()?, ttl(given.ttl_ms)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a value.
#[utoipa::path(delete, path = "/v1/kv/{key}", tag = "coordination", responses((status = 204)))]
pub(crate) async fn delete_value(State(app): Shared, Path(key): Path<String>) -> Result<StatusCode> {
    if app.store.kv().delete(&key).await? { Ok(StatusCode::NO_CONTENT) } else { Err(missing("key", &key)) }
}

/// Sends a message to whoever is subscribed.
#[utoipa::path(post, path = "/v1/channels/{name}", tag = "coordination", request_body = Message, responses((status = 200, body = Published)))]
pub(crate) async fn publish(
    State(app): Shared,
    Path(name): Path<String>,
    Given(given): Given<Message>,
) -> Result<Json<Published>> {
    Ok(Json(Published { subscribers: app.store.pubsub().publish(&name, given.message.bytes()?).await? }))
}

impl Feed for Subscription {
    async fn next(&mut self) -> Result<Event> {
        Ok(match self.receive().await? {
            // A string always serializes.
            Received::Message(bytes) => Event::default()
                .data(serde_json::to_string(&Message { message: Payload::of(&*bytes) }).unwrap_or_default()),
            Received::Missed => Event::default().event("missed").data("{}"),
        })
    }
}

/// A channel's messages, at most once. An event named `missed` stands where some may be missing.
#[utoipa::path(get, path = "/v1/channels/{name}", tag = "coordination", responses((status = 200, body = Message, content_type = "text/event-stream")))]
pub(crate) async fn subscribe(
    State(app): Shared,
    Path(name): Path<String>,
    headers: axum::http::HeaderMap,
) -> Result<Response> {
    if !events::is_wanted(&headers) {
        return Err(Problem::invalid(format!("a channel has no pages; send Accept: {}", events::MEDIA_TYPE)));
    }
    events::respond(&app, app.store.pubsub().subscribe(&name).await?)
}
