//! The route that erases a key.

use axum::extract::{Path, State};
use axum::response::Response;
use retide_core::Key;
use retide_table::internal::{Json, json};
use retide_table::{Erase, Table};
use serde::Deserialize;
use utoipa::ToSchema;

use super::in_own_task;
use crate::app::Shared;
use crate::problem::{Problem, Result};
use crate::wire::{Given, serialized};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ErasureRequest {
    /// The parts of a key, or the first of them.
    #[schema(min_items = 1)]
    key: Vec<String>,
    /// Also erases its records from children that have another key, which changes their rows, final ones too.
    #[serde(default)]
    force: bool,
    /// Answers with what each table has of the key, and changes nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Removes every record, row, adjustment and reject of a key from a table, its children and their archives.
///
/// Meanwhile, the table's status shows how far it is. After a lost answer, send the same request again.
#[utoipa::path(
    post, path = "/v1/tables/{name}/erasures", tag = "tables",
    request_body = ErasureRequest, responses((status = 200, body = json::Erasure)),
)]
pub(crate) async fn erase_key(
    State(app): Shared,
    Path(name): Path<String>,
    Given(request): Given<ErasureRequest>,
) -> Result<Response> {
    if request.key.is_empty() {
        return Err(Problem::invalid("give the parts of the key to erase"));
    }
    let run = |table: Table| {
        let (permit, is_dry_run) = (app.replays.take(1), request.dry_run);
        let erase = Erase::key(Key::tuple(&request.key)).force(request.force);
        async move {
            let permit = permit?;
            in_own_task(async move {
                let _permit = permit;
                if is_dry_run { table.preview_erasure(erase).await } else { table.erase(erase).await }
            })
            .await
        }
    };
    Ok(serialized(&Json::erasure_value(app.on_table(&name, run).await?)))
}
