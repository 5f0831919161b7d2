//! The route that lists a table's adjustments.

use axum::extract::{Path, State};
use axum::response::Response;
use retide_core::Key;
use retide_table::internal::{Json, json};
use retide_table::{AdjustmentQuery, Table};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, Position, fingerprint, read_cursor_for, write_cursor};
use crate::app::Shared;
use crate::problem::Result;
use crate::wire::{Query, serialized};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Parameters {
    /// Only this key, or the keys that start with these parts. Repeat it for each part.
    #[serde(default)]
    #[param(required = false)]
    key: Vec<String>,
    /// Only those of the rows that end after this time.
    from: Option<String>,
    /// Only those of the rows that start before this time.
    to: Option<String>,
    /// Only those of later versions.
    after: Option<u64>,
    /// Only those of this version and earlier ones.
    through: Option<u64>,
    /// One for each row over all those versions, and none where the changes cancel.
    net: Option<bool>,
    /// With `net`: compares filled rows, so that the empty windows into which a level is carried are adjusted too.
    fill: Option<bool>,
    /// Leaves out this many at the start. A cursor takes its place.
    offset: Option<u32>,
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before. Keep the other parameters as they were.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct AdjustmentPage {
    /// The last version whose adjustments are listed.
    version: u64,
    adjustments: Vec<json::Row>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

async fn adjustments(table: Table, given: &Parameters) -> Result<AdjustmentPage> {
    let Parameters { key, from, to, after, through, net, fill, offset, limit, cursor } = given;
    let scope = fingerprint(&(key, from, to, after, through, net, fill));
    let is_net = net.unwrap_or(false);
    let mut query = AdjustmentQuery::new().net(is_net).fill(fill.unwrap_or(false));
    let mut position = Position { last: 0, count: offset.unwrap_or(0).into() };
    let mut through = *through;
    if let Some(cursor) = cursor {
        let [version, last, count] = read_cursor_for(&table, cursor, scope).await?;
        through = Some(version as u64);
        position = Position { last, count };
    }
    if let Some(through) = through {
        query = query.through(through);
    }
    // The cursor's own version may have more adjustments, so it is read again.
    query = query.after(after.unwrap_or(0).max((position.last as u64).saturating_sub(1)));
    if !key.is_empty() {
        query = query.key(Key::tuple(key));
    }
    if let Some(from) = from {
        query = query.from(table.parse_time("from", from)?);
    }
    if let Some(to) = to {
        query = query.to(table.parse_time("to", to)?);
    }

    let mut page = Page::new(*limit)?;
    let mut adjustments = table.adjustments(query).await?;
    let version = adjustments.version();
    let json = Json::with_schema(&table, table.adjustment_schema());
    // Net adjustments are not in the order of their versions, and an offset does not say which versions it skips.
    // In both cases, the position is just a count.
    let is_counted = is_net || (position.last == 0 && position.count > 0);
    let mut to_skip = position.count.max(0) as usize;
    while let Some(some) = adjustments.next_page().await? {
        let skipped = to_skip.min(some.len());
        to_skip -= skipped;
        for adjustment in &some[skipped..] {
            if page.is_full() {
                let next =
                    write_cursor(&table, version, &[version as i64, position.last, position.count, scope]).await?;
                return Ok(AdjustmentPage { version, adjustments: page.into_items(), next: Some(next) });
            }
            position.advance(if is_counted { 0 } else { adjustment.version as i64 });
            page.push(json.row_value(&table.adjustment_row(adjustment)));
        }
    }
    Ok(AdjustmentPage { version, adjustments: page.into_items(), next: None })
}

/// The changes to the events of final rows. Each has the row's key and bounds, its `version`, and for each aggregate
/// `before_`, `after_` and perhaps `change_`.
#[utoipa::path(get, path = "/v1/tables/{name}/adjustments", tag = "tables", params(Parameters), responses((status = 200, body = AdjustmentPage)))]
pub(crate) async fn get_adjustments(
    State(app): Shared,
    Path(name): Path<String>,
    Query(given): Query<Parameters>,
) -> Result<Response> {
    Ok(serialized(&app.on_table(&name, |table| adjustments(table, &given)).await?))
}
