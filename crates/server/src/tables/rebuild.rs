//! The route that rebuilds a table.

use axum::extract::{Path, State};
use axum::response::Response;
use retide_table::internal::{Json, json, with_changed_flags};
use retide_table::{Job, Notice, Rebuild, Table};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::page::Page;
use crate::app::Shared;
use crate::problem::{Problem, Result};
use crate::wire::{Given, serialized};

#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RebuildRequest {
    /// The flags that take the place of the table's own, as in its definition.
    #[schema(value_type = Object)]
    flags: Job,
    /// The flags to remove.
    unset: Vec<String>,
    /// The versions whose advances are left out.
    skip_advance: Vec<u64>,
    /// The name under which the old table stays. Only a dry run can do without.
    keep_as: Option<String>,
    /// Lists the rows that would differ, and changes nothing.
    dry_run: bool,
    /// The most rows that a dry run lists.
    limit: Option<usize>,
}

#[derive(Default, Serialize, ToSchema)]
pub(crate) struct RebuildAnswer {
    /// The new table, unless it was a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    table: Option<json::Status>,
    /// For a dry run, how many rows would differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    differing: Option<u64>,
    /// The first of those rows, as many as fit a page.
    #[serde(skip_serializing_if = "Option::is_none")]
    differences: Option<Vec<json::Difference>>,
    warnings: Vec<String>,
}

async fn rebuild(table: Table, request: RebuildRequest) -> Result<RebuildAnswer> {
    let mut warnings = Vec::new();
    let job = with_changed_flags(table.job(), &request.flags, &request.unset)?;
    let rebuild = Rebuild::new().job(job).on_notice(|notice| {
        if let Notice::Warning(warning) = notice {
            warnings.push(warning.to_owned());
        }
    });
    let rebuild = request.skip_advance.into_iter().fold(rebuild, Rebuild::skip_advance);
    if request.dry_run {
        let (mut page, mut differing) = (Page::new(request.limit)?, 0);
        let mut differences = table.preview_rebuild(rebuild).await?;
        while let Some(difference) = differences.next_value().await? {
            differing += 1;
            if !page.is_full() {
                page.push(difference);
            }
        }
        return Ok(RebuildAnswer {
            table: None,
            differing: Some(differing),
            differences: Some(page.into_items()),
            warnings,
        });
    }
    let keep_as = request.keep_as.ok_or_else(|| Problem::invalid("give keep_as, a name for the old table"))?;
    let new = table.rebuild(rebuild, &keep_as).await?;
    let status = new.status().await?;
    Ok(RebuildAnswer { table: Some(Json::new(&new).status_value(&status)), warnings, ..RebuildAnswer::default() })
}

/// Replays a table's records under changed flags, or without an advance, and puts the result in its place.
///
/// Meanwhile, the table's status shows how far it is. After a lost answer, send the same request again.
#[utoipa::path(
    post, path = "/v1/tables/{name}/rebuild", tag = "tables",
    request_body = RebuildRequest, responses((status = 200, body = RebuildAnswer)),
)]
pub(crate) async fn rebuild_table(
    State(app): Shared,
    Path(name): Path<String>,
    Given(request): Given<RebuildRequest>,
) -> Result<Response> {
    let run = |table: Table| {
        let (permit, request) = (app.replays.take(1), request.clone());
        async move {
            let permit = permit?;
            // In a task of its own, so that it goes on if the client leaves.
            let task = tokio::spawn(async move {
                let _permit = permit;
                rebuild(table, request).await
            });
            task.await.map_err(|_| Problem::new("internal", "the rebuild failed"))?
        }
    };
    Ok(serialized(&app.on_table(&name, run).await?))
}
