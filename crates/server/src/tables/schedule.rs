//! The routes of a table's schedule.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::Response;
use retide_table::internal::{Json, json};
use retide_table::{Schedule, Table};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::in_own_task;
use super::page::{Page, read_cursor, write_cursor};
use crate::app::Shared;
use crate::problem::Result;
use crate::wire::{Query, serialized};

#[derive(Serialize, ToSchema)]
pub(crate) struct ScheduleVersion {
    version: u64,
}

/// Adds or replaces lines of the schedule, by key and `from`. Live events move to their new windows.
#[utoipa::path(
    post, path = "/v1/tables/{name}/schedule", tag = "tables",
    request_body(content((Vec<json::Row> = "application/json"), (String = "application/x-ndjson"), (String = "text/csv"))),
    responses((status = 200, body = ScheduleVersion)),
)]
pub(crate) async fn update_schedule(
    State(app): Shared,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<axum::Json<ScheduleVersion>> {
    let lines = &Schedule::bytes(body);
    let update = |table: Table| {
        let lines = lines.clone();
        in_own_task(async move { table.update_schedule(&lines).await })
    };
    Ok(axum::Json(ScheduleVersion { version: app.on_table(&name, update).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ScheduleQuery {
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct SchedulePage {
    version: u64,
    lines: Vec<json::Row>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

async fn lines(table: Table, given: &ScheduleQuery) -> Result<SchedulePage> {
    let (version, mut given_lines) = match &given.cursor {
        Some(cursor) => read_cursor(&table, cursor).await.map(|[version, lines]| (version as u64, lines))?,
        None => (table.version().await?, 0),
    };
    let mut page = Page::new(given.limit)?;
    let json = Json::new(&table);
    // One line more shows whether there is another page.
    for line in table.page_of_schedule(version, given_lines.max(0) as usize, page.limit() + 1).await? {
        if page.is_full() {
            let next = write_cursor(&table, version, &[version as i64, given_lines]).await?;
            return Ok(SchedulePage { version, lines: page.into_items(), next: Some(next) });
        }
        page.push(json.schedule_line_value(&line));
        given_lines += 1;
    }
    Ok(SchedulePage { version, lines: page.into_items(), next: None })
}

/// The lines of the schedule, by key and then by `from`. All pages are of one version.
#[utoipa::path(get, path = "/v1/tables/{name}/schedule", tag = "tables", params(ScheduleQuery), responses((status = 200, body = SchedulePage)))]
pub(crate) async fn get_schedule(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<ScheduleQuery>,
) -> Result<Response> {
    Ok(serialized(&app.on_table(&name, |table| lines(table, &query)).await?))
}
