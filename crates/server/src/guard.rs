//! The middleware that every request passes: authorization, quotas, metrics and the request log.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;

use crate::app::{App, Shared};
use crate::problem::{Problem, Result};

pub(crate) const MAX_BODY_BYTES: usize = 16 << 20;

/// Reads a whole body. Bytes count against the quota as they arrive, so a false `Content-Length` cannot use it up.
async fn receive(app: &App, body: Body) -> Result<(Vec<u8>, OwnedSemaphorePermit)> {
    let too_large = || Problem::new("too-large", "a body is at most 16 MiB; split it");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let mut frames = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut held = app.body_bytes.take(0)?;
    while let Some(frame) = frames.next().await {
        let frame = frame.map_err(|error| {
            tracing::debug!(%error, "cannot read a request's body");
            Problem::new("malformed", "the body was cut off")
        })?;
        if bytes.len() + frame.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        held.merge(app.body_bytes.take(frame.len())?);
        bytes.extend_from_slice(&frame);
    }
    Ok((bytes, held))
}

/// Routes that take a body ignore the query. One that asks there for a dry run must not get the real thing.
fn refuse_dry_run_in_query(request: &Request) -> Result<()> {
    let mut names = request.uri().query().unwrap_or_default().split('&').filter_map(|pair| pair.split('=').next());
    let asks_for_dry_run = names.any(|name| name.replace(['_', '-'], "").eq_ignore_ascii_case("dryrun"));
    if asks_for_dry_run && request.method() != Method::GET {
        let remedy = r#"where a route has one, put "dry_run": true in the body"#;
        return Err(Problem::invalid(format!(
            "a dry run cannot be asked for in the URL, so nothing was done; {remedy}"
        )));
    }
    Ok(())
}

async fn answer(app: &Arc<App>, mut request: Request, next: Next, route: &str) -> Result<Response> {
    let access = crate::access::admit(&app.settings, request.method(), route, request.headers())?;
    request.extensions_mut().insert(access);
    refuse_dry_run_in_query(&request)?;
    // A health check takes none of the quota, so that a busy server still answers it.
    let _permit = app.requests.take(usize::from(route != "/healthz"))?;
    let (parts, body) = request.into_parts();
    let received = tokio::time::timeout(app.settings.client_timeout, receive(app, body)).await;
    let (bytes, _held) = received.map_err(|_| Problem::new("slow-client", "the body did not arrive in time"))??;
    let response = next.run(Request::from_parts(parts, bytes.into())).await;
    // The router's own refusals are plain text.
    let problem = match response.status().as_u16() {
        _ if response.extensions().get::<Problem>().is_some() => return Ok(response),
        400 => Problem::invalid("a part of the path is not UTF-8"),
        404 => Problem::new("not-found", "there is no such route; /openapi.json lists them"),
        405 => Problem::new("method-not-allowed", "this route does not take that method"),
        _ => return Ok(response),
    };
    let mut refusal = problem.into_response();
    if let Some(allowed) = response.headers().get(header::ALLOW) {
        refusal.headers_mut().insert(header::ALLOW, allowed.clone());
    }
    Ok(refusal)
}

pub(crate) async fn guard(State(app): Shared, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let method = request.method().clone();
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map_or("", MatchedPath::as_str);
    let opens_stream = crate::events::opens_stream(&method, route, request.headers());
    let mut response = answer(&app, request, next, route).await.into_response();
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));

    let status = response.status().as_u16();
    let problem = response.extensions().get::<Problem>();
    app.metrics.answered(route, status);
    let is_always_logged = problem.is_some_and(|problem| matches!(problem.status, 401 | 403 | 500..));
    if app.settings.logs_requests || is_always_logged {
        crate::log::request(method.as_str(), route, status, began.elapsed(), problem);
    }
    if opens_stream && status == 503 { crate::events::ask_to_reconnect() } else { response }
}
