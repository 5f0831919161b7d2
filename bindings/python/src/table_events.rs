//! Selections of a table's events, and the events themselves.

use pyo3::prelude::*;
use retide_core::{Key, Time};
use retide_table::StoredEvent;

use crate::call::block_on;
use crate::error::Result;
use crate::store::{Shared, shared};

#[pyclass(frozen, module = "retide._native")]
pub struct Selection(pub retide_table::Selection);

#[pymethods]
impl Selection {
    #[new]
    fn new(
        key: Option<Vec<String>>,
        start: Option<Time>,
        end: Option<Time>,
        filter: Option<String>,
        id: Option<Vec<String>>,
    ) -> Self {
        let mut selection = retide_table::Selection::new();
        if let Some(key) = key {
            selection = selection.key(Key::tuple(key));
        }
        if let Some(start) = start {
            selection = selection.from(start);
        }
        if let Some(end) = end {
            selection = selection.to(end);
        }
        if let Some(filter) = filter {
            selection = selection.filter(filter);
        }
        if let Some(id) = id {
            selection = selection.id(Key::tuple(id));
        }
        Self(selection)
    }
}

/// The id, the version, the parts of the key, the time, the row's bounds, the record as JSON, and whether
/// that is partial.
type PlainEvent = (String, u64, Vec<String>, Time, Option<(Time, Time)>, String, bool);

fn plain_event(event: StoredEvent) -> PlainEvent {
    let key = event.key.parts().map(Into::into).collect();
    let row = event.row.map(|row| (row.start, row.end));
    (event.id, event.version, key, event.time, row, event.record, event.is_partial)
}

#[pyclass(frozen, module = "retide._native")]
pub struct Events(Shared<retide_table::Events>);

impl Events {
    pub fn new(events: retide_table::Events) -> Result<Self> {
        Ok(Self(shared(events)?))
    }
}

#[pymethods]
impl Events {
    fn next_page(&self, py: Python<'_>) -> Result<Option<Vec<PlainEvent>>> {
        let page = block_on(py, async { Ok(self.0.get()?.lock().await.next_page().await?) })?;
        Ok(page.map(|page| page.into_iter().map(plain_event).collect()))
    }
}
