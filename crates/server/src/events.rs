//! Server-sent events. Each is fetched only once the last was written, so a slow reader piles nothing up.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::{HeaderMap, Method, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use crate::app::App;
use crate::problem::{Problem, Result};

pub(crate) const MEDIA_TYPE: &str = "text/event-stream";

/// The routes that can answer with events.
const ROUTES: [&str; 3] = ["/v1/tables/{name}/changes", "/v1/topics/{name}/entries", "/v1/channels/{name}"];
/// The id of the last event of a stream whose history is gone. A browser reconnects by itself when a stream ends, and
/// with the id before this one it could resume in the middle of a new table or topic of the same name.
const LOST: &str = "lost";

pub(crate) trait Feed: Send + 'static {
    fn next(&mut self) -> impl Future<Output = Result<Event>> + Send;
}

pub(crate) fn is_wanted(headers: &HeaderMap) -> bool {
    headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains(MEDIA_TYPE))
}

pub(crate) fn opens_stream(method: &Method, route: &str, headers: &HeaderMap) -> bool {
    method == Method::GET && ROUTES.contains(&route) && is_wanted(headers)
}

/// A stream with no events, which has the client connect again in a second. It stands in for a 503, since a browser's
/// `EventSource` gives up for good on any status but 200.
pub(crate) fn ask_to_reconnect() -> Response {
    let headers = [(header::CONTENT_TYPE, MEDIA_TYPE), (header::CACHE_CONTROL, "no-cache")];
    (headers, ": the store is unavailable\nretry: 1000\n\n").into_response()
}

fn last_event(problem: &Problem) -> Event {
    let event = Event::default().event("problem").data(problem.json());
    if matches!(problem.code, "dropped" | "rebuilt" | "rolled-back" | "beyond-end") { event.id(LOST) } else { event }
}

pub(crate) fn last_id(headers: &HeaderMap) -> Result<Option<u64>> {
    parse_last_id(headers, |id| id.parse().ok())
}

pub(crate) fn parse_last_id<T>(headers: &HeaderMap, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let id = headers.get("last-event-id").filter(|id| !id.is_empty());
    if id.is_some_and(|id| id == LOST) {
        let cause = "what this stream followed was dropped, rebuilt or rolled back";
        return Err(Problem::new("rolled-back", format!("{cause}; read again from the start, with no Last-Event-ID")));
    }
    let id = id.map(|id| id.to_str().ok().and_then(parse));
    id.map(|id| id.ok_or_else(|| Problem::invalid("Last-Event-ID must be the id of an event"))).transpose()
}

pub(crate) fn numbered(id: impl ToString, json: String) -> Event {
    Event::default().id(id.to_string()).data(json)
}

/// Streams a feed to the client. The stream waits out an outage of the store, and any other error is its last event.
pub(crate) fn respond(app: &App, feed: impl Feed) -> Result<Response> {
    let permit = app.subscribers.take(1)?;
    let mut is_stopping = app.is_stopping.subscribe();
    let events = stream::unfold(Some((feed, permit, app.metrics.subscriber())), |state| async move {
        let mut state = state?;
        loop {
            match state.0.next().await {
                Ok(event) => return Some((event, Some(state))),
                Err(problem) if problem.status == 503 => {
                    tracing::debug!(error = problem.detail, "a stream of events is waiting for the store");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                Err(problem) => return Some((last_event(&problem), None)),
            }
        }
    });
    let stop = async move {
        // An error means that the server has gone, which ends the stream too.
        let _ = is_stopping.wait_for(|is_stopping| *is_stopping).await;
    };
    let events = events.map(Ok::<_, Infallible>).take_until(stop);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}
