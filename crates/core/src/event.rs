//! What goes into the engine.

use crate::{Decimal, Key, Text, Time, Value};

/// Something that happened at a time.
///
/// ```
/// use retide_core::Event;
///
/// let reading = Event::at(10).id("e1").key("meter-7").field("watts", 145);
/// assert_eq!(reading.get("watts"), Some(&145.into()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Names the event, so that it can be replaced or removed. Empty for none.
    pub id: Text,
    /// Which rows it belongs to.
    pub key: Key,
    /// When it happened.
    pub time: Time,
    /// Its fields, in the order given. Aggregates read the first of a name.
    pub fields: Vec<(Text, Value)>,
}

impl Event {
    /// An event with no id, the empty key and no fields.
    pub fn at(time: Time) -> Self {
        Self { id: Text::default(), key: Key::default(), time, fields: Vec::new() }
    }

    /// Sets the id.
    #[must_use]
    pub fn id(mut self, id: impl Into<Text>) -> Self {
        self.id = id.into();
        self
    }

    /// Sets the key.
    #[must_use]
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.key = key.into();
        self
    }

    /// Adds a field.
    #[must_use]
    pub fn field(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.fields.push((name.into(), value.into()));
        self
    }

    /// The first field of this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(field, _)| *field == name).map(|(_, value)| value)
    }
}

/// One part of a transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub(crate) action: Action,
    pub(crate) revision: Option<Decimal>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Put(Event),
    Remove(Text),
}

impl Change {
    /// Inserts an event, or replaces the one with its id, across keys and windows.
    pub fn put(event: Event) -> Self {
        Self { action: Action::Put(event), revision: None }
    }

    /// Retracts the event with this id.
    pub fn remove(id: impl Into<Text>) -> Self {
        Self { action: Action::Remove(id.into()), revision: None }
    }

    /// Orders this change among those to its id: the highest revision wins, and a removal wins a tie.
    /// A change without a revision always applies, and leaves the id's revision as it is.
    #[must_use]
    pub fn revision(mut self, revision: impl Into<Decimal>) -> Self {
        self.revision = Some(revision.into());
        self
    }

    /// The id that this change names.
    pub fn id(&self) -> &str {
        match &self.action {
            Action::Put(event) => &event.id,
            Action::Remove(id) => id,
        }
    }

    /// The event, if this is a put.
    pub fn event(&self) -> Option<&Event> {
        match &self.action {
            Action::Put(event) => Some(event),
            Action::Remove(_) => None,
        }
    }
}
