//! The routes that keep no state: health, the command protocol, and the web page.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header;
use axum::response::Response;
use axum::routing::{get, post};
use retide_formats::Error;

use crate::app::{App, Shared};
use crate::problem::{Problem, Result};
use crate::wire::json_response;

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// What holds no data, and so needs no token.
pub(crate) fn is_public(route: &str) -> bool {
    matches!(route, "/healthz" | "/openapi.json") || retide_lab::FILES.iter().any(|(path, ..)| *path == route)
}

/// The routes that take a POST only to compute an answer from its body, and never touch the store.
pub(crate) fn is_stateless(route: &str) -> bool {
    matches!(route, "/v1/replay" | "/lab/check" | "/lab/inspect" | "/lab/window")
}

/// Whether the server is up. It does not ask the store.
#[utoipa::path(get, path = "/healthz", tag = "server", security(), responses((status = 200, body = String, content_type = "text/plain")))]
pub(crate) async fn health() -> &'static str {
    "ok\n"
}

async fn compute(app: &App, work: impl FnOnce() -> Result<String, Error> + Send + 'static) -> Result<Response> {
    // The work holds the permit, since it goes on if its client leaves.
    let permit = app.replays.take(1)?;
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    // The task fails only if it panics, and the panic has then been printed.
    Ok(json_response(task.await.map_err(|_| Problem::new("internal", "the replay failed"))??))
}

/// Runs a request of the command protocol, or resumes a checkpoint, and gives the report. Nothing is stored.
#[utoipa::path(post, path = "/v1/replay", tag = "protocol", request_body = Value, responses((status = 200, body = Value)))]
pub(crate) async fn replay(State(app): Shared, request: Bytes) -> Result<Response> {
    compute(&app, move || retide_lab::replay(&request)).await
}

/// The page, and the routes that only it uses.
pub(crate) fn lab() -> Router<Arc<App>> {
    let check = async |State(app): Shared, steps: Bytes| compute(&app, move || retide_lab::check(&steps)).await;
    let inspect = async |State(app): Shared, upload: Bytes| compute(&app, move || retide_lab::inspect(&upload)).await;
    let window = async |State(app): Shared, upload: Bytes| compute(&app, move || retide_lab::window(&upload)).await;
    let routes = Router::new()
        .route("/lab/check", post(check))
        .route("/lab/inspect", post(inspect))
        .route("/lab/window", post(window));
    retide_lab::FILES.iter().fold(routes, |routes, &(path, media_type, content)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get(async move || (headers, content)))
    })
}
