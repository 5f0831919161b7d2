//! Server-sent events. Each is fetched only once the last was written, so a slow reader piles nothing up.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};

use crate::app::App;
use crate::problem::{Problem, Result};

pub(crate) const MEDIA_TYPE: &str = "text/event-stream";

pub(crate) trait Feed: Send + 'static {
    fn next(&mut self) -> impl Future<Output = Result<Event>> + Send;
}

pub(crate) fn is_wanted(headers: &HeaderMap) -> bool {
    headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains(MEDIA_TYPE))
}

pub(crate) fn last_id(headers: &HeaderMap) -> Result<Option<u64>> {
    parse_last_id(headers, |id| id.parse().ok())
}

pub(crate) fn parse_last_id<T>(headers: &HeaderMap, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let id = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| id.to_str().ok().and_then(parse));
    id.map(|id| id.ok_or_else(|| Problem::invalid("Last-Event-ID must be the id of an event"))).transpose()
}

pub(crate) fn numbered(id: impl ToString, json: String) -> Event {
    Event::default().id(id.to_string()).data(json)
}

/// It waits out an outage of the store. Any other error is its last event.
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
                Err(problem) => return Some((Event::default().event("problem").data(problem.json()), None)),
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
