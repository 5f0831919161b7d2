//! Gives events the bounds of their rows. Those are read, since a session's depend on its other events.

use std::collections::HashMap;

use retide_core::Key;

use super::StoredEvent;
use crate::{Error, Query, Result, Table};

/// Sets the row of each of some events, which are in time order and survive at `version`.
pub(super) async fn set_rows(table: &Table, events: &mut [StoredEvent], version: u64) -> Result<()> {
    let (Some(first), Some(last), None) = (events.first(), events.last(), &table.job().sliding) else { return Ok(()) };
    let mut query = Query::new().from(first.time).to(last.time.saturating_add(1)).as_of(version);
    let mut indexes_by_key: HashMap<Key, Vec<usize>> = HashMap::new();
    for (index, event) in events.iter().enumerate() {
        indexes_by_key.entry(event.key.clone()).or_default().push(index);
    }
    if indexes_by_key.len() == 1 {
        query = query.key(first.key.clone());
    }
    let mut rows = table.rows(query).await?;
    while let Some(page) = rows.next_page().await? {
        for row in page {
            let Some(indexes) = indexes_by_key.get(&row.key) else { continue };
            let [from, until] = [row.start, row.end].map(|time| indexes.partition_point(|at| events[*at].time < time));
            for index in &indexes[from..until] {
                events[*index].row = Some(row.start..row.end);
            }
        }
    }
    if events.iter().any(|event| event.row.is_none()) {
        let remedy = "retide table verify --repair rebuilds them from the log";
        return Err(Error::new("damaged", format!("the rows of table {:?} lack an event; {remedy}", table.name())));
    }
    Ok(())
}
