//! The routes that read a table.

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::response::sse::Event;
use retide_core::Key;
use retide_formats::internal::wall_time;
use retide_table::internal::Json;
use retide_table::{Changes, Table};
use serde::Deserialize;
use utoipa::IntoParams;

use super::shapes;
use crate::app::Shared;
use crate::events::{self, Feed};
use crate::problem::{Problem, Result};
use crate::wire::{self, PAGE_BYTES, Query, spelled};

/// A cursor is numbers with `_` between them.
fn cursor<const N: usize>(text: Option<&str>) -> Result<Option<[i64; N]>> {
    let parse =
        |text: &str| text.split('_').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok();
    text.map(|text| parse(text).ok_or_else(|| Problem::invalid("the cursor must be the `next` of a page"))).transpose()
}

/// The items of a page, as the inside of a JSON array.
struct Page {
    json: String,
    room: usize,
}

impl Page {
    fn is_full(&self) -> bool {
        self.room == 0 || self.json.len() >= PAGE_BYTES
    }

    fn push(&mut self, item: &str) {
        self.json.extend([if self.json.is_empty() { "" } else { "," }, item]);
        self.room -= 1;
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct RowQuery {
    /// Only this key. Repeat it for each of the key's parts.
    #[serde(default)]
    #[param(required = false)]
    key: Vec<String>,
    /// Only rows that end after this time.
    from: Option<String>,
    /// Only rows that start before this time.
    to: Option<String>,
    /// What was known at this version, or at this time by the wall clock.
    as_of: Option<String>,
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before. Keep the other parameters as they were.
    cursor: Option<String>,
}

async fn rows(table: Table, given: &RowQuery) -> Result<String> {
    let time = |name, text: &Option<String>| text.as_ref().map(|text| table.parse_time(name, text)).transpose();
    // The version, the end of the last row given, and how many with that end were given.
    let resumed = cursor::<3>(given.cursor.as_deref())?;
    let version = match (resumed, &given.as_of) {
        (Some([version, ..]), _) => Some(version as u64),
        (None, Some(as_of)) => Some(table.version_named("as_of", as_of).await?),
        (None, None) => None,
    };
    let [_, mut end, mut had] = resumed.unwrap_or([0, i64::MIN, 0]);
    let query =
        retide_table::Query::new().from(time("from", &given.from)?.unwrap_or(i64::MIN).max(end.saturating_sub(1)));
    let query = version
        .into_iter()
        .fold(time("to", &given.to)?.into_iter().fold(query, |query, to| query.to(to)), |query, at| query.as_of(at));
    let mut rows = table.rows(if given.key.is_empty() { query } else { query.key(Key::tuple(&given.key)) }).await?;

    let (json, mut page, mut skipped) =
        (Json::new(&table), Page { json: String::new(), room: wire::limit(given.limit)? }, 0..had);
    let (version, mut next) = (rows.version(), "null".to_owned());
    'pages: while let Some(some) = rows.next_page().await? {
        for row in some.into_iter().filter(|_| skipped.next().is_none()) {
            if page.is_full() {
                next = format!(r#""{version}_{end}_{had}""#);
                break 'pages;
            }
            (end, had) = (row.end, if row.end == end { had.saturating_add(1) } else { 1 });
            page.push(&json.row(row));
        }
    }
    Ok(format!(r#"{{"version":{version},"rows":[{}],"next":{next}}}"#, page.json))
}

/// Rows, by end, then key, then start. All pages are of one version.
#[utoipa::path(get, path = "/v1/tables/{name}/rows", tag = "tables", params(RowQuery), responses((status = 200, body = shapes::RowPage)))]
pub(crate) async fn get_rows(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<RowQuery>,
) -> Result<Response> {
    app.on_table(&name, |table| rows(table, &query)).await.map(spelled)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct RejectQuery {
    /// Only those of later versions.
    after: Option<u64>,
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

async fn rejects(table: Table, given: &RejectQuery) -> Result<String> {
    // The version of the last reject given, and how many of that version were given.
    let [mut version, mut had] = cursor(given.cursor.as_deref())?.unwrap_or([0, 0]);
    let mut rejects = table.rejects(given.after.unwrap_or(0).max((version as u64).saturating_sub(1))).await?;
    let (json, mut page, mut skipped) =
        (Json::new(&table), Page { json: String::new(), room: wire::limit(given.limit)? }, 0..had);
    while let Some(some) = rejects.next_page().await? {
        for reject in some.iter().filter(|_| skipped.next().is_none()) {
            if page.is_full() {
                return Ok(format!(r#"{{"rejects":[{}],"next":"{version}_{had}"}}"#, page.json));
            }
            (version, had) =
                (reject.version as i64, if reject.version as i64 == version { had.saturating_add(1) } else { 1 });
            page.push(&json.reject(reject));
        }
    }
    Ok(format!(r#"{{"rejects":[{}],"next":null}}"#, page.json))
}

/// What was refused, and why.
#[utoipa::path(get, path = "/v1/tables/{name}/rejects", tag = "tables", params(RejectQuery), responses((status = 200, body = shapes::RejectPage)))]
pub(crate) async fn get_rejects(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<RejectQuery>,
) -> Result<Response> {
    app.on_table(&name, |table| rejects(table, &query)).await.map(spelled)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Subject {
    /// The row's key. Repeat it for each of the key's parts.
    #[serde(default)]
    #[param(required = false)]
    key: Vec<String>,
    /// A time inside the row.
    at: String,
}

/// A row's members, and each change that made, merged, split or closed it.
#[utoipa::path(get, path = "/v1/tables/{name}/explain", tag = "tables", params(Subject), responses((status = 200, body = shapes::Explanation)))]
pub(crate) async fn explain(
    State(app): Shared,
    Path(name): Path<String>,
    Query(subject): Query<Subject>,
) -> Result<Response> {
    let (_permit, Subject { key, at }) = (app.replays.take(1)?, &subject);
    let explain = |table: Table| async move {
        Ok(Json::new(&table).explanation(&table.explain(Key::tuple(key), table.parse_time("at", at)?).await?))
    };
    app.on_table(&name, explain).await.map(spelled)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ChangeQuery {
    /// Start after this version. The default is 0.
    after: Option<u64>,
    /// Start with what was committed at this time, by the wall clock.
    since: Option<String>,
    /// For a page: from 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
}

impl Feed for (Changes, Json) {
    async fn next(&mut self) -> Result<Event> {
        let outcome = self.0.wait().await?;
        Ok(events::numbered(outcome.version, self.1.outcome(&outcome)))
    }
}

/// The changelog: a page, which is empty at the end, or with `Accept: text/event-stream` an event for each version.
#[utoipa::path(
    get, path = "/v1/tables/{name}/changes", tag = "tables",
    params(ChangeQuery, ("Last-Event-ID" = Option<u64>, Header, description = "Resumes after this version.")),
    responses((status = 200, content((shapes::ChangePage = "application/json"), (shapes::Outcome = "text/event-stream")))),
)]
pub(crate) async fn get_changes(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<ChangeQuery>,
    headers: HeaderMap,
) -> Result<Response> {
    let (after, since) =
        (events::last_id(&headers)?.or(query.after), query.since.map(|since| wall_time("since", &since)).transpose()?);
    let open = |table: Table| async move {
        let after = if let (None, Some(since)) = (after, since) {
            table.version_at(since - 1).await?
        } else {
            after.unwrap_or(0)
        };
        Ok((table.changes(after).await?, Json::new(&table)))
    };
    let (mut changes, json) = app.on_table(&name, open).await?;
    if events::is_wanted(&headers) {
        return events::respond(&app, (changes, json));
    }
    let mut page = Page { json: String::new(), room: wire::limit(query.limit)? };
    while !page.is_full()
        && let Some(outcome) = changes.next().await?
    {
        page.push(&json.outcome(&outcome));
    }
    Ok(spelled(format!(r#"{{"changes":[{}]}}"#, page.json)))
}
