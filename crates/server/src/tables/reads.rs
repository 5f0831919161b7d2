//! The routes that read a table's rows and its changelog.

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::response::sse::Event;
use futures_util::FutureExt;
use retide_core::{Key, Row};
use retide_formats::internal::wall_time;
use retide_table::internal::{Bookmark, Json, json, take_rows};
use retide_table::{Changes, Table};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, Position, fingerprint, read_cursor, read_cursor_for, write_cursor};
use crate::app::Shared;
use crate::events::{self, Feed};
use crate::problem::Result;
use crate::wire::{Query, serialized};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct RowQuery {
    /// Only this key, or the keys that start with these parts. Repeat it for each part.
    #[serde(default)]
    #[param(required = false)]
    key: Vec<String>,
    /// Only keys of which some part contains this text, in upper or lower case. It reads all the rows of the period.
    search: Option<String>,
    /// Only rows that end after this time.
    from: Option<String>,
    /// Only rows that start before this time.
    to: Option<String>,
    /// What was known at this version, or at this time by the wall clock.
    as_of: Option<String>,
    /// Gives final rows as their events give them now, with all their adjustments.
    restated: Option<bool>,
    /// Adds a row for each empty window of a key.
    fill: Option<bool>,
    /// Appends running totals, which start again at the boundaries of tumbling windows of this size.
    running: Option<String>,
    /// Leaves out this many rows at the start. A cursor takes its place.
    offset: Option<u32>,
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before. Keep the other parameters as they were.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RowPage {
    version: u64,
    rows: Vec<json::Row>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

/// At most `limit` of the rows whose key contains `text`, after the first `skipped`, and their version.
async fn matching_rows(
    table: &Table,
    query: retide_table::Query,
    text: &str,
    mut skipped: u64,
    limit: usize,
) -> Result<(u64, Vec<Row>)> {
    let text = text.to_lowercase();
    let mut rows = table.rows(query).await?;
    let mut found = Vec::new();
    while found.len() < limit
        && let Some(mut page) = rows.next_page().await?
    {
        page.retain(|row| row.key.parts().any(|part| part.to_lowercase().contains(&text)));
        take_rows(page, &mut skipped, limit, &mut found);
        // Blocks that are already in memory never make the task wait, and a search may go through many.
        tokio::task::yield_now().await;
    }
    Ok((rows.version(), found))
}

async fn rows(table: Table, given: &RowQuery) -> Result<RowPage> {
    let mut query = retide_table::Query::new();
    let mut position = Position { last: i64::MIN, count: given.offset.unwrap_or(0).into() };
    // The cursors that earlier releases gave have the fingerprint of the key alone.
    let scope = match &given.search {
        Some(text) => fingerprint(&(&given.key, text)),
        None => fingerprint(&given.key),
    };
    if let Some(cursor) = &given.cursor {
        // The cursors of older releases have three numbers, and do not say which key they are for.
        let [version, last, count] = if cursor.split('_').count() == 3 {
            read_cursor(&table, cursor).await?
        } else {
            read_cursor_for(&table, cursor, scope).await?
        };
        query = query.as_of(version as u64);
        position = Position { last, count };
    } else if let Some(as_of) = &given.as_of {
        query = query.as_of(table.version_named("as_of", as_of).await?);
    }
    query = query.restated(given.restated.unwrap_or(false)).fill(given.fill.unwrap_or(false));
    if let Some(size) = &given.running {
        query = query.running(size);
    }
    // A shaped row depends on those before it, so each page is read from the first, and a position is just a count.
    // The same holds after an offset, which does not say where the rows that it skips end.
    let is_counted = query.is_shaped() || (position.last == i64::MIN && position.count > 0);
    let from = given.from.as_ref().map(|text| table.parse_time("from", text)).transpose()?;
    // `from` selects the rows that end after it, and the rows that end at the cursor are needed too.
    if let Some(from) = from.max(position.last.checked_sub(1)) {
        query = query.from(from);
    }
    if let Some(text) = &given.to {
        query = query.to(table.parse_time("to", text)?);
    }
    if !given.key.is_empty() {
        query = query.key(Key::tuple(&given.key));
    }

    let mut page = Page::new(given.limit)?;
    let json = Json::with_schema(&table, table.schema_of(&query)?);
    // One row more shows whether there is another page.
    let (skipped, limit) = (position.count.max(0) as u64, page.limit() + 1);
    let (version, rows) = match &given.search {
        Some(text) => matching_rows(&table, query, text, skipped, limit).boxed().await?,
        None => table.page_of_rows(query, skipped, limit).await?,
    };
    for row in rows {
        if page.is_full() {
            let next = write_cursor(&table, version, &[version as i64, position.last, position.count, scope]).await?;
            return Ok(RowPage { version, rows: page.into_items(), next: Some(next) });
        }
        position.advance(if is_counted { i64::MIN } else { row.end });
        page.push(json.row_value(&row));
    }
    Ok(RowPage { version, rows: page.into_items(), next: None })
}

/// Rows, by end, then key, then start. All pages are of one version.
#[utoipa::path(get, path = "/v1/tables/{name}/rows", tag = "tables", params(RowQuery), responses((status = 200, body = RowPage)))]
pub(crate) async fn get_rows(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<RowQuery>,
) -> Result<Response> {
    Ok(serialized(&app.on_table(&name, |table| rows(table, &query)).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ChangeQuery {
    /// Start after this version. The default is 0.
    after: Option<u64>,
    /// Start with what was committed at this time, by the wall clock.
    since: Option<String>,
    /// For events: adds `-` and the version's digest to each id, so that resuming fails if the store was rolled back.
    digests: Option<bool>,
    /// For a page: from 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ChangePage {
    changes: Vec<json::Outcome>,
}

/// A table's changelog as server-sent events.
struct ChangeFeed {
    changes: Changes,
    json: Json,
    /// Whether an event's id is a whole bookmark. By default it is only the version, which clients may parse.
    has_digests: bool,
}

impl Feed for ChangeFeed {
    async fn next(&mut self) -> Result<Event> {
        let outcome = self.changes.wait().await?;
        let id = if self.has_digests { self.changes.bookmark() } else { Bookmark::unchecked(outcome.version) };
        Ok(events::numbered(id, self.json.outcome(&outcome)))
    }
}

/// The changelog: a page, which is empty at the end, or with `Accept: text/event-stream` an event for each version.
#[utoipa::path(
    get, path = "/v1/tables/{name}/changes", tag = "tables",
    params(ChangeQuery, ("Last-Event-ID" = Option<u64>, Header, description = "Resumes after this version. An id that has a digest is accepted too.")),
    responses((status = 200, content((ChangePage = "application/json"), (json::Outcome = "text/event-stream")))),
)]
pub(crate) async fn get_changes(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<ChangeQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let after = events::parse_last_id(&headers, Bookmark::parse)?.or(query.after.map(Bookmark::unchecked));
    let since = query.since.map(|since| wall_time("since", &since)).transpose()?;
    let open = |table: Table| async move {
        let after = match (after, since) {
            (Some(after), _) => after,
            (None, Some(since)) => Bookmark::unchecked(table.version_at(since - 1).await?),
            (None, None) => Bookmark::unchecked(0),
        };
        Ok((table.changes_after(after).await?, Json::new(&table)))
    };
    let (mut changes, json) = app.on_table(&name, open).await?;
    if events::is_wanted(&headers) {
        return events::respond(&app, ChangeFeed { changes, json, has_digests: query.digests.unwrap_or(false) });
    }
    let mut page = Page::new(query.limit)?;
    while !page.is_full()
        && let Some(outcome) = changes.next().await?
    {
        page.push(json.outcome_value(&outcome));
    }
    Ok(serialized(&ChangePage { changes: page.into_items() }))
}
