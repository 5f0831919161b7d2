//! Which events a caller asks for.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use retide_core::{Key, Time};

use super::filter::RecordFilter;
use crate::format::v2::history::event_bound;
use crate::read::key_starts_with;
use crate::spill::{KeyHash, Search};
use crate::{Error, Result, Table};

/// Which events to list or to retract. An event must meet all the conditions that are given.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection {
    key: Option<Key>,
    from: Option<Time>,
    to: Option<Time>,
    filter: Option<String>,
    id: Option<Key>,
    examined: Option<Arc<AtomicU64>>,
}

impl Selection {
    /// All events.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those of one key, or of the keys that start with these parts.
    pub fn key(self, key: impl Into<Key>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Only those at `time` or later.
    pub fn from(self, time: Time) -> Self {
        Self { from: Some(time), ..self }
    }

    /// Only those before `time`.
    pub fn to(self, time: Time) -> Self {
        Self { to: Some(time), ..self }
    }

    /// Only those whose records make this expression true. It is written as for `--filter`.
    pub fn filter(self, expression: impl Into<String>) -> Self {
        Self { filter: Some(expression.into()), ..self }
    }

    /// Only that with this id. For an id of several fields, give [`Key::tuple`] of their values, or the id of an event.
    pub fn id(self, id: impl Into<Key>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// For a display of progress: counts the records that have been read from the log in `examined`.
    #[doc(hidden)]
    pub fn counting_in(self, examined: Arc<AtomicU64>) -> Self {
        Self { examined: Some(examined), ..self }
    }

    pub(crate) fn has_conditions(&self) -> bool {
        self.key.is_some() || self.from.is_some() || self.to.is_some() || self.filter.is_some() || self.id.is_some()
    }
}

/// A selection that was checked against a table.
pub(crate) struct Conditions {
    pub key: Option<Key>,
    /// Whether the key has all its parts.
    is_key_whole: bool,
    pub times: RangeInclusive<Time>,
    pub(super) filter: Option<RecordFilter>,
    /// As the engine holds it.
    pub id: Option<String>,
    examined: Arc<AtomicU64>,
}

pub(crate) fn hash_of(key: &Key) -> KeyHash {
    let [high, low, _] = event_bound(key.encoded_bytes(), 0);
    [high, low]
}

impl Conditions {
    pub fn new(table: &Table, selection: Selection) -> Result<Self> {
        let Selection { key, from, to, filter, id, examined } = selection;
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(Error::new("invalid", "the time `from` is after the time `to`; swap them"));
        }
        Ok(Self {
            is_key_whole: key.as_ref().map_or(Ok(false), |key| table.is_whole_key(key))?,
            key,
            // No event has the least time, so nothing is lost where the subtraction saturates.
            times: from.unwrap_or(Time::MIN)..=to.map_or(Time::MAX, |to| to.saturating_sub(1)),
            filter: filter.map(|expression| RecordFilter::new(table, &expression)).transpose()?,
            id: id.map(|id| table.engine_id(&id)).transpose()?,
            examined: examined.unwrap_or_default(),
        })
    }

    pub fn has_only_filter(&self) -> bool {
        self.filter.is_some() && self.key.is_none() && self.id.is_none() && self.times == (Time::MIN..=Time::MAX)
    }

    pub fn whole_key(&self) -> Option<&Key> {
        self.key.as_ref().filter(|_| self.is_key_whole)
    }

    pub fn wants_key(&self, key: &Key) -> bool {
        self.key.as_ref().is_none_or(|start| key_starts_with(key.encoded_bytes(), start))
    }

    /// What the history alone can tell of them. It has only the hash of each key, and so cannot match a part of one.
    pub fn search(&self) -> Search {
        Search {
            keys: self.whole_key().map(|key| vec![hash_of(key)]),
            bounds: None,
            times: self.times.clone(),
            id: self.id.clone(),
        }
    }

    /// After a search, says what suggests that the conditions are not as they were meant.
    pub fn warning(&self, table: &Table) -> Option<String> {
        if self.examined.load(Ordering::Relaxed) == 0 {
            let is_lone_value = self.id.as_ref().is_some_and(|id| !id.starts_with('[')) && table.has_tuple_ids();
            let fields = table.job().id.as_ref().filter(|_| is_lone_value)?;
            return Some(format!("an id needs a value for each of the fields {fields:?}"));
        }
        let field = self.filter.as_ref()?.unseen_field()?;
        Some(format!("the filter reads a field {field:?} that none of these events has"))
    }

    pub fn count_examined(&self, records: usize) {
        self.examined.fetch_add(records as u64, Ordering::Relaxed);
    }
}

impl Table {
    /// The fields of its ids, as `--id` names them. It fails if the table has none.
    pub(crate) fn id_fields(&self) -> Result<&str> {
        self.job().id.as_deref().ok_or_else(|| {
            let remedy = "only a table that was created with --id can look an event up or retract it";
            Error::new("invalid", format!("the events of table {:?} have no ids; {remedy}", self.name()))
        })
    }

    /// Whether `--id` is a list of fields.
    pub(super) fn has_tuple_ids(&self) -> bool {
        self.0.compiled.plan.spec.wanted.tuple.is_some()
    }

    /// An id as the engine holds it. One of several fields is a JSON list of their texts, and may be given as that.
    pub(super) fn engine_id(&self, id: &Key) -> Result<String> {
        let fields = self.id_fields()?;
        let count = if self.has_tuple_ids() { fields.split(',').count() } else { 1 };
        let mut parts: Vec<String> = id.parts().map(Into::into).collect();
        if let ([text], 2..) = (&parts[..], count)
            && let Ok(listed) = serde_json::from_str(text)
        {
            parts = listed;
        }
        match &parts[..] {
            // Records may have a field that is named like the whole list, and then its text is the id.
            [whole] if !whole.is_empty() => Ok(whole.clone()),
            parts if parts.len() == count && count > 1 => Ok(crate::json::to_string(&parts)),
            _ => {
                let message = format!("the id of table {:?} is {fields:?}; give one value for each field", self.name());
                Err(Error::new("invalid", message))
            }
        }
    }
}
