//! The route that explains a row.

use axum::extract::{Path, State};
use axum::response::Response;
use retide_core::Key;
use retide_table::internal::{Json, json};
use retide_table::{Explain, Table};
use serde::Deserialize;
use utoipa::IntoParams;

use super::page::{Page, fingerprint, read_cursor_for, write_cursor};
use crate::app::Shared;
use crate::problem::{Problem, Result};
use crate::wire::{Query, json_response};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Subject {
    /// The row's key. Repeat it for each of the key's parts.
    #[serde(default)]
    #[param(required = false)]
    key: Vec<String>,
    /// A time inside the row. Give either this or `start`.
    at: Option<String>,
    /// The start of the row, which names one row even among sliding windows.
    start: Option<String>,
    /// What was known at this version, or at this time by the wall clock.
    as_of: Option<String>,
    /// Leaves out this many members and this many steps at the start. It asks for pages. A cursor takes its place.
    offset: Option<u32>,
    /// From 1 to 10,000. It asks for pages, each with up to this many members and this many steps.
    limit: Option<usize>,
    /// The `next` of the page before. Keep the other parameters as they were.
    cursor: Option<String>,
}

/// The items after the first `skipped` that fit in a page.
fn page_of<T, J: serde::Serialize>(
    items: &[T],
    skipped: usize,
    limit: Option<usize>,
    json: impl Fn(&T) -> J,
) -> Result<Vec<J>> {
    let mut page = Page::new(limit)?;
    for item in items.iter().skip(skipped) {
        if page.is_full() {
            break;
        }
        page.push(json(item));
    }
    Ok(page.into_items())
}

async fn explanation(table: Table, given: &Subject) -> Result<String> {
    let key = Key::tuple(&given.key);
    let subject = match (&given.at, &given.start) {
        (Some(at), None) => Explain::at(key, table.parse_time("at", at)?),
        (None, Some(start)) => Explain::starting(key, table.parse_time("start", start)?),
        _ => return Err(Problem::invalid("name the row with either `at` or `start`")),
    };
    let json = Json::new(&table);
    let as_of = match &given.as_of {
        Some(text) => Some(table.version_named("as_of", text).await?),
        None => None,
    };
    if given.limit.is_none() && given.cursor.is_none() && given.offset.is_none() {
        let subject = match as_of {
            Some(version) => subject.as_of(version),
            None => subject,
        };
        return Ok(json.explanation(&table.explain_rows(subject).await?));
    }

    let scope = fingerprint(&(&given.key, &given.at, &given.start));
    let [version, members_given, steps_given] = match &given.cursor {
        Some(cursor) => read_cursor_for(&table, cursor, scope).await?,
        None => {
            let offset = given.offset.unwrap_or(0).into();
            [as_of.unwrap_or(table.version().await?) as i64, offset, offset]
        }
    };
    let whole = table.explain_rows(subject.in_full().as_of(version as u64)).await?;
    let members = page_of(&whole.members, members_given as usize, given.limit, |member| json.member_value(member))?;
    let steps = page_of(&whole.steps, steps_given as usize, given.limit, |step| json.step_value(step))?;
    let members_given = members_given as usize + members.len();
    let steps_given = steps_given as usize + steps.len();
    let mut next = None;
    if members_given < whole.members.len() || steps_given < whole.steps.len() {
        next = Some(
            write_cursor(&table, version as u64, &[version, members_given as i64, steps_given as i64, scope]).await?,
        );
    }
    Ok(json::to_string(&json::Explanation {
        rows: json.row_values(&whole.rows),
        members,
        steps,
        abridged: false,
        member_count: Some(whole.members.len() as u64),
        step_count: Some(whole.steps.len() as u64),
        next,
    }))
}

/// A row's members, and each change that made, merged, split or closed it. All pages are of one version.
#[utoipa::path(get, path = "/v1/tables/{name}/explain", tag = "tables", params(Subject), responses((status = 200, body = json::Explanation)))]
pub(crate) async fn explain(
    State(app): Shared,
    Path(name): Path<String>,
    Query(subject): Query<Subject>,
) -> Result<Response> {
    let _permit = app.replays.take(1)?;
    app.on_table(&name, |table| explanation(table, &subject)).await.map(json_response)
}
