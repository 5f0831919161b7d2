//! The routes that list and retract the events behind a table's rows.

use axum::extract::{Path, State};
use axum::response::Response;
use retide_core::Key;
use retide_table::internal::{Json, json};
use retide_table::{Selection, Table};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, Position, fingerprint, read_cursor_for, write_cursor};
use super::{in_own_task, time_text};
use crate::app::Shared;
use crate::problem::Result;
use crate::wire::{Given, Query, serialized};

/// The conditions of a request, as the client wrote them.
#[derive(Serialize)]
struct Selectors<'a> {
    key: &'a [String],
    from: Option<String>,
    to: Option<String>,
    filter: Option<&'a str>,
    id: &'a [String],
}

impl Selectors<'_> {
    fn selection(&self, table: &Table) -> Result<Selection> {
        let mut selection = Selection::new();
        if !self.key.is_empty() {
            selection = selection.key(Key::tuple(self.key));
        }
        if let Some(from) = &self.from {
            selection = selection.from(table.parse_time("from", from)?);
        }
        if let Some(to) = &self.to {
            selection = selection.to(table.parse_time("to", to)?);
        }
        if let Some(filter) = self.filter {
            selection = selection.filter(filter);
        }
        if !self.id.is_empty() {
            selection = selection.id(Key::tuple(self.id));
        }
        Ok(selection)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct EventQuery {
    /// Only this key, or the keys that start with these parts. Repeat it for each part.
    #[serde(default)]
    #[param(required = false)]
    key: Vec<String>,
    /// Only events at this time or later.
    from: Option<String>,
    /// Only events before this time.
    to: Option<String>,
    /// Only events whose records make this SQL expression true.
    filter: Option<String>,
    /// Only the event with this id. Repeat it for each field of an id that has several.
    #[serde(default)]
    #[param(required = false)]
    id: Vec<String>,
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before. Keep the other parameters as they were.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct EventPage {
    version: u64,
    events: Vec<json::Event>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

async fn events(table: Table, given: &EventQuery) -> Result<EventPage> {
    let EventQuery { key, from, to, filter, id, limit, cursor } = given;
    let selectors = Selectors { key, from: from.clone(), to: to.clone(), filter: filter.as_deref(), id };
    let scope = fingerprint(&selectors);
    let mut after = None;
    if let Some(cursor) = cursor {
        let [version, time, put_in, record] = read_cursor_for(&table, cursor, scope).await?;
        after = Some((version as u64, [time, put_in, record]));
    }
    let mut page = Page::new(*limit)?;
    // One event more shows whether there is another page.
    let mut events = table.events_after(selectors.selection(&table)?, after, page.limit() + 1).await?;
    let version = events.version();
    let json = Json::new(&table);
    let mut last = [0; 3];
    while let Some(some) = events.next_page().await? {
        let positions: Vec<_> = some.iter().map(|event| event.position()).collect();
        for (position, event) in positions.into_iter().zip(json.event_values(some)) {
            if page.is_full() {
                let [time, put_in, record] = last;
                let next = write_cursor(&table, version, &[version as i64, time, put_in, record, scope]).await?;
                return Ok(EventPage { version, events: page.into_items(), next: Some(next) });
            }
            last = position;
            page.push(event);
        }
    }
    Ok(EventPage { version, events: page.into_items(), next: None })
}

/// The events that count in the rows, by time and then by arrival. All pages are of one version.
#[utoipa::path(get, path = "/v1/tables/{name}/events", tag = "tables", params(EventQuery), responses((status = 200, body = EventPage)))]
pub(crate) async fn get_events(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<EventQuery>,
) -> Result<Response> {
    let _permit = app.replays.take(1)?;
    Ok(serialized(&app.on_table(&name, |table| events(table, &query)).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct HistoryQuery {
    /// The id. Repeat it for each field of an id that has several.
    id: Vec<String>,
    /// From 1 to 10,000. The default is 1,000.
    limit: Option<usize>,
    /// The `next` of the page before. Keep the other parameters as they were.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct HistoryPage {
    records: Vec<json::IdRecord>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

async fn history(table: Table, given: &HistoryQuery) -> Result<HistoryPage> {
    let scope = fingerprint(&given.id);
    let mut position = Position { last: 0, count: 0 };
    if let Some(cursor) = &given.cursor {
        let [last, count] = read_cursor_for(&table, cursor, scope).await?;
        position = Position { last, count };
    }
    let mut page = Page::new(given.limit)?;
    // The cursor's own version may have more records, so it is read again.
    let mut history = table.id_history(Key::tuple(&given.id), (position.last as u64).saturating_sub(1)).await?;
    let mut to_skip = position.count.max(0) as usize;
    while let Some(records) = history.next_page().await? {
        for record in records.into_iter().skip(std::mem::take(&mut to_skip)) {
            if page.is_full() {
                let next = write_cursor(&table, position.last as u64, &[position.last, position.count, scope]).await?;
                return Ok(HistoryPage { records: page.into_items(), next: Some(next) });
            }
            position.advance(record.version as i64);
            page.push(Json::id_record_value(record));
        }
    }
    Ok(HistoryPage { records: page.into_items(), next: None })
}

/// Every record that named an id, refused ones too, and what became of each. It replays the log.
#[utoipa::path(get, path = "/v1/tables/{name}/events/history", tag = "tables", params(HistoryQuery), responses((status = 200, body = HistoryPage)))]
pub(crate) async fn get_event_history(
    State(app): Shared,
    Path(name): Path<String>,
    Query(query): Query<HistoryQuery>,
) -> Result<Response> {
    let _permit = app.replays.take(1)?;
    Ok(serialized(&app.on_table(&name, |table| history(table, &query)).await?))
}

/// It needs at least one condition, and an event must meet all that are given.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Retract {
    /// The parts of a key, or the first of them.
    #[serde(default)]
    key: Vec<String>,
    /// Only events at this time or later.
    #[schema(value_type = Option<json::Time>)]
    from: Option<Value>,
    /// Only events before this time.
    #[schema(value_type = Option<json::Time>)]
    to: Option<Value>,
    /// Only events whose records make this SQL expression true.
    filter: Option<String>,
    /// The value of each field of an id.
    #[serde(default)]
    id: Vec<String>,
    /// Answers with the count and the changes to the rows, and changes nothing.
    #[serde(default)]
    dry_run: bool,
}

async fn retract(table: Table, given: &Retract) -> Result<json::Retraction> {
    let Retract { key, from, to, filter, id, dry_run } = given;
    let [from, to] = [from, to].map(|time| time.as_ref().map(time_text));
    let selection = Selectors { key, from, to, filter: filter.as_deref(), id }.selection(&table)?;
    if *dry_run {
        let preview = table.preview_retraction(selection).await?;
        return Ok(Json::new(&table).retraction_preview_value(&preview));
    }
    Ok(Json::retracted_value(&in_own_task(async move { table.retract(selection).await }).await?))
}

/// Retracts all the events that match, as one version. If that would touch a final row, it gives 422 and retracts none.
#[utoipa::path(post, path = "/v1/tables/{name}/retractions", tag = "tables", request_body = Retract, responses((status = 200, body = json::Retraction)))]
pub(crate) async fn retract_events(
    State(app): Shared,
    Path(name): Path<String>,
    Given(given): Given<Retract>,
) -> Result<Response> {
    let _permit = app.replays.take(1)?;
    Ok(serialized(&app.on_table(&name, |table| retract(table, &given)).await?))
}
