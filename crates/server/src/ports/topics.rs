//! The event log.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use retide_formats::internal::{TimeFormatter, wall_time};
use retide_store::log::{self, Follower, Keep};
use retide_table::internal::json::Archive;
use retide_table::internal::{users_topic, users_topics};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{answers, missing, requests};
use crate::app::Shared;
use crate::events::{self, Feed};
use crate::problem::{Problem, Result};
use crate::wire::{self, Given, Payload, Query};

requests! {
    pub(crate) struct Append {
        entries: Vec<Payload>,
        /// Appends only if the topic ends at this seq.
        after: Option<u64>,
    }

    /// One of the two.
    pub(crate) struct Retention {
        keep: Option<u64>,
        older_than_ms: Option<u64>,
    }

    #[derive(serde::Serialize)]
    pub(crate) struct Cursor {
        seq: u64,
    }
}

answers! {
    pub(crate) struct Topic {
        topic: String,
        last_seq: u64,
        /// Entries through this seq have left the live store.
        floor: u64,
        archive: Option<Archive>,
    }

    pub(crate) struct Topics {
        topics: Vec<String>,
    }

    pub(crate) struct Appended {
        last_seq: u64,
    }

    pub(crate) struct Entry {
        seq: u64,
        created_at: String,
        payload: Payload,
    }

    pub(crate) struct Entries {
        entries: Vec<Entry>,
    }
}

impl From<log::Entry> for Entry {
    fn from(entry: log::Entry) -> Self {
        Self {
            seq: entry.seq,
            created_at: TimeFormatter::utc().format(entry.created_at.saturating_mul(1000)),
            payload: Payload::of(entry.payload),
        }
    }
}

async fn describe(topic: log::Topic) -> Result<Json<Topic>> {
    let info = topic.info().await?.ok_or_else(|| missing("topic", topic.name()))?;
    let archive = info.archive.map(|archive| Archive { location: archive.location, through: archive.through });
    Ok(Json(Topic { topic: topic.name().into(), last_seq: info.last_seq, floor: info.floor, archive }))
}

/// The names of the topics.
#[utoipa::path(get, path = "/v1/topics", tag = "log", responses((status = 200, body = Topics)))]
pub(crate) async fn list_topics(State(app): Shared) -> Result<Json<Topics>> {
    Ok(Json(Topics { topics: users_topics(&app.store).await? }))
}

/// A topic's last seq, floor and archive.
#[utoipa::path(get, path = "/v1/topics/{name}", tag = "log", responses((status = 200, body = Topic)))]
pub(crate) async fn get_topic(State(app): Shared, Path(name): Path<String>) -> Result<Json<Topic>> {
    describe(users_topic(&app.store, &name)?).await
}

/// Deletes a topic and its cursors.
#[utoipa::path(delete, path = "/v1/topics/{name}", tag = "log", responses((status = 204)))]
pub(crate) async fn drop_topic(State(app): Shared, Path(name): Path<String>) -> Result<StatusCode> {
    if users_topic(&app.store, &name)?.drop().await? {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(missing("topic", &name))
    }
}

/// Appends all the entries or none. The first append creates the topic.
#[utoipa::path(post, path = "/v1/topics/{name}/entries", tag = "log", request_body = Append, responses((status = 200, body = Appended)))]
pub(crate) async fn append_entries(
    State(app): Shared,
    Path(name): Path<String>,
    Given(append): Given<Append>,
) -> Result<Json<Appended>> {
    let topic = users_topic(&app.store, &name)?;
    let entries = append.entries.into_iter().map(Payload::bytes).collect::<Result<Vec<_>>>()?;
    let last_seq = if let Some(after) = append.after {
        topic.append_after(after, &entries).await
    } else {
        topic.append(&entries).await
    };
    Ok(Json(Appended { last_seq: last_seq? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Reading {
    /// Start after this seq. The default is 0.
    after: Option<u64>,
    /// Start at this time, which is included.
    since: Option<String>,
    /// For a page: stop at this time, which is included.
    until: Option<String>,
    /// For a page: from 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
}

/// A topic's entries as server-sent events.
struct EntryFeed {
    follower: Follower,
    /// Entries created before this time, in milliseconds, are skipped.
    since: i64,
}

impl Feed for EntryFeed {
    async fn next(&mut self) -> Result<Event> {
        loop {
            let entry = self.follower.next().await?;
            if entry.created_at >= self.since {
                // Strings and numbers always serialize.
                return Ok(events::numbered(entry.seq, serde_json::to_string(&Entry::from(entry)).unwrap_or_default()));
            }
        }
    }
}

/// Entries: a page, which is empty at the end, or with `Accept: text/event-stream` an event for each.
#[utoipa::path(
    get, path = "/v1/topics/{name}/entries", tag = "log",
    params(Reading, ("Last-Event-ID" = Option<u64>, Header, description = "Resumes after this seq.")),
    responses((status = 200, content((Entries = "application/json"), (Entry = "text/event-stream")))),
)]
pub(crate) async fn read_entries(
    State(app): Shared,
    Path(name): Path<String>,
    Query(reading): Query<Reading>,
    headers: HeaderMap,
) -> Result<Response> {
    let bound = |name, text: Option<String>| text.map(|text| wall_time(name, &text)).transpose();
    let since = bound("since", reading.since)?.map(|micros| (micros + 999).div_euclid(1000));
    let topic = users_topic(&app.store, &name)?;
    let until = bound("until", reading.until)?.map_or(i64::MAX, |micros| micros.div_euclid(1000));
    let after = match (events::last_id(&headers)?.or(reading.after), since) {
        (None, Some(since)) => topic.seek(since).await?,
        (after, _) => after.unwrap_or(0),
    };
    let since = since.unwrap_or(i64::MIN);
    let is_stream = events::is_wanted(&headers);
    // A stream reads no entries here. The call only checks its cursor, while an error can still be an HTTP status.
    let limit = if is_stream { 0 } else { wire::limit(reading.limit)? };
    let mut entries = topic.read_some(after, limit).await?;
    if is_stream {
        return events::respond(&app, EntryFeed { follower: topic.follow(after), since });
    }
    // An empty page would mean the end, so entries that are all too early are passed over.
    while let Some(last) = entries.last().filter(|last| last.created_at < since) {
        entries = topic.read_some(topic.seek(since).await?.max(last.seq), limit).await?;
    }
    let entries = entries.into_iter().filter(|entry| (since..=until).contains(&entry.created_at));
    Ok(Json(Entries { entries: entries.map(Into::into).collect() }).into_response())
}

/// Deletes old entries. A topic that has an archive loses only what is archived.
#[utoipa::path(post, path = "/v1/topics/{name}/trim", tag = "log", request_body = Retention, responses((status = 200, body = Topic)))]
pub(crate) async fn trim_topic(
    State(app): Shared,
    Path(name): Path<String>,
    Given(retention): Given<Retention>,
) -> Result<Json<Topic>> {
    let keep = retention.keep.map(Keep::Last).xor(wire::ttl(retention.older_than_ms).map(Keep::Within));
    let topic = users_topic(&app.store, &name)?;
    topic.trim(keep.ok_or_else(|| Problem::invalid("give one of keep and older_than_ms"))?).await?;
    describe(topic).await
}

/// The seq that was saved under a name, or 0.
#[utoipa::path(get, path = "/v1/topics/{name}/cursors/{cursor}", tag = "log", responses((status = 200, body = Cursor)))]
pub(crate) async fn get_cursor(
    State(app): Shared,
    Path((name, cursor)): Path<(String, String)>,
) -> Result<Json<Cursor>> {
    Ok(Json(Cursor { seq: users_topic(&app.store, &name)?.cursor(&cursor).await? }))
}

/// Saves a seq under a name.
#[utoipa::path(put, path = "/v1/topics/{name}/cursors/{cursor}", tag = "log", request_body = Cursor, responses((status = 204)))]
pub(crate) async fn save_cursor(
    State(app): Shared,
    Path((name, cursor)): Path<(String, String)>,
    Given(saved): Given<Cursor>,
) -> Result<StatusCode> {
    users_topic(&app.store, &name)?.save_cursor(&cursor, saved.seq).await?;
    Ok(StatusCode::NO_CONTENT)
}
