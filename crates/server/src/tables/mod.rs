//! The routes that define tables and write to them.

pub(crate) mod adjustments;
pub(crate) mod audit;
mod cloudevents;
pub(crate) mod erase;
pub(crate) mod explain;
mod headers;
mod page;
pub(crate) mod reads;
pub(crate) mod rebuild;
pub(crate) mod rejects;
pub(crate) mod schedule;

use std::time::Instant;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use headers::{content_type_of, unquoted};
use retide_pipeline::{DecimalMark, InputFormat, TimeUnit};
use retide_table::internal::{Json, json};
use retide_table::{InputOptions, Job, Post, Table};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::app::Shared;
use crate::problem::{Problem, Result};
use crate::wire::{Given, Query, json_response, serialized};

async fn status(table: Table) -> Result<json::Status> {
    Ok(Json::new(&table).status_value(&table.status().await?))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Tables {
    tables: Vec<json::Status>,
}

/// The status of every table.
#[utoipa::path(get, path = "/v1/tables", tag = "tables", responses((status = 200, body = Tables)))]
pub(crate) async fn list_tables(State(app): Shared) -> Result<Response> {
    let tables = app.on_tables(status).await?;
    Ok(serialized(&Tables { tables }))
}

/// Creates a table. Again with the same job it does nothing, and with another it is a conflict.
///
/// With `from_table`, it answers once the table has read all the records of that one.
#[utoipa::path(put, path = "/v1/tables/{name}", tag = "tables", request_body = json::Job, responses((status = 200, body = json::Status)))]
pub(crate) async fn create_table(
    State(app): Shared,
    Path(name): Path<String>,
    Given(job): Given<Job>,
) -> Result<Response> {
    let (store, own_name) = (app.store.clone(), name.clone());
    // In a task of its own, so that a backfill goes on if the client leaves.
    let create = tokio::spawn(async move { Table::create(&store, &own_name, &job).await });
    create.await.map_err(|_| Problem::new("internal", "creating the table failed"))??;
    Ok(serialized(&app.on_table(&name, status).await?))
}

/// A table's definition and status.
#[utoipa::path(get, path = "/v1/tables/{name}", tag = "tables", responses((status = 200, body = json::Status)))]
pub(crate) async fn get_table(State(app): Shared, Path(name): Path<String>) -> Result<Response> {
    Ok(serialized(&app.on_table(&name, status).await?))
}

/// Deletes a table. Its archived segments stay where they are.
#[utoipa::path(delete, path = "/v1/tables/{name}", tag = "tables", responses((status = 204)))]
pub(crate) async fn drop_table(State(app): Shared, Path(name): Path<String>) -> Result<StatusCode> {
    let existed = Table::drop(&app.store, &name).await?;
    app.forget(&name);
    if existed {
        Ok(StatusCode::NO_CONTENT)
    } else {
        Err(Problem::new("not-found", format!("there is no table {name:?}")))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Posting {
    /// Makes the body one transaction. If any record is refused, all are, with status 422.
    atomic: Option<bool>,
    /// A strptime pattern, or `excel`. This and the rest are flags of `retide window`, for this post alone.
    time_format: Option<String>,
    /// `s`, `ms`, `us` or `ns`.
    #[param(value_type = Option<String>)]
    time_unit: Option<TimeUnit>,
    /// `point` or `comma`.
    #[param(value_type = Option<String>)]
    decimal: Option<DecimalMark>,
    /// One character, or `tab`.
    separator: Option<String>,
    /// The zone of times that name none.
    input_timezone: Option<String>,
    /// More words that mean no value, with commas between them.
    missing: Option<String>,
    /// The dotted path of the list that holds the records in a JSON document.
    records: Option<String>,
    /// The sheet of a workbook.
    sheet: Option<String>,
}

/// Commits records: NDJSON, a JSON array, CSV, or CloudEvents in any mode. The answer comes once they are durable.
#[utoipa::path(
    post, path = "/v1/tables/{name}/events", tag = "tables",
    params(Posting, ("Idempotency-Key" = Option<String>, Header, description = "Makes a retry a duplicate, and other content a conflict.")),
    request_body(content(
        (Vec<json::Row> = "application/json"), (String = "application/x-ndjson"), (String = "text/csv"),
        (json::Row = "application/cloudevents+json"), (Vec<json::Row> = "application/cloudevents-batch+json"),
    )),
    responses((status = 200, body = json::Receipt)),
)]
pub(crate) async fn post_events(
    State(app): Shared,
    Path(name): Path<String>,
    Query(posting): Query<Posting>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response> {
    let began = Instant::now();
    let is_atomic = posting.atomic.unwrap_or(false);
    let mut input = InputOptions::default();
    let content_type = content_type_of(&headers);
    input.input_format = content_type.format();
    input.time_format = posting.time_format;
    input.time_unit = posting.time_unit;
    input.decimal = posting.decimal;
    input.separator = posting.separator;
    input.input_timezone = posting.input_timezone;
    input.encoding = content_type.encoding();
    input.missing = posting.missing.iter().flat_map(|words| words.split(',')).map(Into::into).collect();
    input.records = posting.records;
    input.sheet = posting.sheet;
    let post = match cloudevents::to_lines(&headers, &body)? {
        Some(lines) => {
            // What the table's definition says of the layout of files does not apply.
            input.input_format = Some(InputFormat::Ndjson);
            input.encoding = Some("utf-8".into());
            input.records.get_or_insert_default();
            Post::new(lines)
        }
        None => Post::new(body),
    };
    let mut post = post.atomic(is_atomic).input(input);
    if let Some(key) = headers.get("idempotency-key").filter(|key| !key.is_empty()) {
        post = match unquoted(key.as_bytes()) {
            Some(inner) if inner.is_empty() => post,
            Some(inner) => post.idempotency_key(inner).former_idempotency_key(key),
            None => post.idempotency_key(key),
        };
    }
    let post = &post;
    let commit = |table: Table| async move { Ok((table.post(post.clone()).await?, table)) };
    let (receipt, table) = app.on_table(&name, commit).await?;
    if !receipt.duplicate {
        app.metrics.committed(&name, &receipt, began.elapsed());
    }
    let answer = Json::new(&table).receipt(&receipt);
    if is_atomic && let Some(reject) = receipt.rejects.first() {
        let mut problem = Problem::new("refused", format!("the transaction was refused: {reject}"));
        problem.receipt = Some(json::raw(answer));
        return Err(problem);
    }
    Ok(json_response(answer))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Advance {
    #[schema(value_type = json::Time)]
    to: Value,
    /// Answers with what would become final, and changes nothing.
    #[serde(default)]
    dry_run: bool,
    /// Moves past the wall clock without a warning, even in a table that would refuse that.
    #[serde(default)]
    force: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Version {
    version: u64,
    /// It is there if the time is past the wall clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    /// It is there after a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<json::AdvancePreview>,
}

/// A time that a body gives as a string or as a number.
fn time_text(time: &Value) -> String {
    time.as_str().map_or_else(|| time.to_string(), Into::into)
}

/// Runs a commit in a task of its own, so that a client that leaves does not cost the engine a recovery.
async fn in_own_task<T: Send + 'static>(
    commit: impl Future<Output = retide_table::Result<T>> + Send + 'static,
) -> Result<T> {
    // The task fails only if it panics, and the panic has then been printed.
    Ok(tokio::spawn(commit).await.map_err(|_| Problem::new("internal", "the commit failed"))??)
}

async fn advance(table: Table, given: &Advance) -> Result<Version> {
    let to = time_text(&given.to);
    let time = if to == "end" { retide_core::Time::MAX } else { table.parse_time("to", &to)? };
    let warning = if given.force { None } else { table.advance_warning(time).await? };
    if given.dry_run {
        let preview = table.preview_advance(time).await?;
        let value = Json::new(&table).advance_preview_value(&preview);
        return Ok(Version { version: preview.version, warning, preview: Some(value) });
    }
    if !given.force {
        table.check_advance(time).await?;
    }
    let version = in_own_task(async move { table.force_advance(time).await }).await?;
    Ok(Version { version, warning, preview: None })
}

/// Moves the watermark, to close a period.
#[utoipa::path(post, path = "/v1/tables/{name}/watermark", tag = "tables", request_body = Advance, responses((status = 200, body = Version)))]
pub(crate) async fn advance_watermark(
    State(app): Shared,
    Path(name): Path<String>,
    Given(given): Given<Advance>,
) -> Result<Response> {
    Ok(serialized(&app.on_table(&name, |table| advance(table, &given)).await?))
}
