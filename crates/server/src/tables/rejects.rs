//! The route that lists the records that a table refused.

use axum::extract::{Path, State};
use axum::response::Response;
use retide_table::internal::{Json, json};
use retide_table::{Reject, Table};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, Position, fingerprint, read_cursor, read_cursor_for, write_cursor};
use crate::app::Shared;
use crate::problem::Result;
use crate::wire::{Query, serialized};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct RejectQuery {
    /// Only those of later versions.
    after: Option<u64>,
    /// Only those of this version and earlier ones.
    through: Option<u64>,
    /// Lists the newest first.
    newest_first: Option<bool>,
    /// Leaves out this many at the start. A cursor takes its place.
    offset: Option<u64>,
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RejectPage {
    rejects: Vec<json::Reject>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

async fn oldest_first(table: Table, given: &RejectQuery) -> Result<RejectPage> {
    let mut position = Position { last: 0, count: 0 };
    if let Some(cursor) = &given.cursor {
        let [last, count] = read_cursor(&table, cursor).await?;
        position = Position { last, count };
    }
    // The cursor's own version may have more rejects, so it is read again.
    let after = given.after.unwrap_or(0).max((position.last as u64).saturating_sub(1));

    let mut rejects = table.rejects(after).await?;
    let json = Json::new(&table);
    let mut page = Page::new(given.limit)?;
    let mut to_skip = position.count;
    let mut offset = given.offset.filter(|_| given.cursor.is_none()).unwrap_or(0);
    'list: while let Some(batch) = rejects.next_page().await? {
        for reject in batch {
            if given.through.is_some_and(|through| reject.version > through) {
                break 'list;
            }
            if to_skip > 0 {
                to_skip -= 1;
                continue;
            }
            if offset > 0 {
                offset -= 1;
                position.advance(reject.version as i64);
                continue;
            }
            if page.is_full() {
                let next = write_cursor(&table, table.version().await?, &[position.last, position.count]).await?;
                return Ok(RejectPage { rejects: page.into_items(), next: Some(next) });
            }
            position.advance(reject.version as i64);
            page.push(json.reject_value(&reject));
        }
    }
    Ok(RejectPage { rejects: page.into_items(), next: None })
}

/// Calls `each` with the rejects of the versions in `after + 1..=through`, in order.
async fn each_reject(table: &Table, after: u64, through: u64, mut each: impl FnMut(Reject)) -> Result<()> {
    let mut rejects = table.rejects(after).await?;
    while let Some(batch) = rejects.next_page().await? {
        for reject in batch {
            if reject.version > through {
                return Ok(());
            }
            each(reject);
        }
    }
    Ok(())
}

/// Rejects can only be read forwards. So this counts the rejects of the last 8 versions, then of the last 64, and so
/// on until there are enough for the page. It then reads those versions again, and keeps the page's rejects.
async fn newest_first(table: Table, given: &RejectQuery) -> Result<RejectPage> {
    let scope = fingerprint(&(given.after, given.through));
    let (through, offset) = match &given.cursor {
        Some(cursor) => {
            let [through, offset] = read_cursor_for(&table, cursor, scope).await?;
            (through as u64, offset as u64)
        }
        None => (table.version().await?.min(given.through.unwrap_or(u64::MAX)), given.offset.unwrap_or(0)),
    };
    let mut page = Page::new(given.limit)?;
    let page_end = offset.saturating_add(page.limit() as u64);
    let earliest = given.after.unwrap_or(0);
    let mut versions = 8_u64;
    let (after, count) = loop {
        let after = through.saturating_sub(versions).max(earliest);
        let mut count = 0_u64;
        each_reject(&table, after, through, |_| count += 1).await?;
        if count > page_end || after == earliest {
            break (after, count);
        }
        versions = versions.saturating_mul(8);
    };

    let wanted = count.saturating_sub(page_end)..count.saturating_sub(offset);
    let mut rejects = Vec::new();
    let mut index = 0;
    each_reject(&table, after, through, |reject| {
        if wanted.contains(&index) {
            rejects.push(reject);
        }
        index += 1;
    })
    .await?;
    let json = Json::new(&table);
    while !page.is_full()
        && let Some(reject) = rejects.pop()
    {
        page.push(json.reject_value(&reject));
    }
    let rejects = page.into_items();
    let listed = offset.saturating_add(rejects.len() as u64);
    let mut next = None;
    if listed < count {
        next = Some(write_cursor(&table, through, &[through as i64, listed as i64, scope]).await?);
    }
    Ok(RejectPage { rejects, next })
}

/// What was refused, and why.
#[utoipa::path(get, path = "/v1/tables/{name}/rejects", tag = "tables", params(RejectQuery), responses((status = 200, body = RejectPage)))]
pub(crate) async fn get_rejects(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<RejectQuery>,
) -> Result<Response> {
    let page = if query.newest_first.unwrap_or(false) {
        app.on_table(&name, |table| newest_first(table, &query)).await?
    } else {
        app.on_table(&name, |table| oldest_first(table, &query)).await?
    };
    Ok(serialized(&page))
}
