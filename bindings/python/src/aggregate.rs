//! An aggregate that is written in Python.

use std::sync::{Arc, OnceLock};

use pyo3::intern;
use pyo3::prelude::*;
use retide_core::{Aggregate, Sample, Value};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::values::Field;

/// The first exception of an engine's aggregates. The engine cannot stop halfway, so they then do nothing.
pub type Raised = Arc<OnceLock<PyErr>>;

pub struct InPython {
    pub adapter: Py<PyAny>,
    pub raised: Raised,
}

/// `None` before any event, which saves a call for each unused slot.
pub struct State(Option<Py<PyAny>>);

impl InPython {
    fn attempt<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Option<T> {
        if self.raised.get().is_some() {
            return None;
        }
        Python::attach(|py| call(self.adapter.bind(py)).map_err(|error| self.raised.set(error)).ok())
    }

    fn or_empty<'py>(adapter: &Bound<'py, PyAny>, state: &State) -> PyResult<Bound<'py, PyAny>> {
        let py = adapter.py();
        state.0.as_ref().map_or_else(|| adapter.call_method0(intern!(py, "empty")), |state| Ok(state.bind(py).clone()))
    }
}

impl Aggregate for InPython {
    type State = State;

    fn empty(&self) -> State {
        State(None)
    }

    fn add(&self, state: &mut State, sample: Sample<'_>) {
        state.0 = self.attempt(|adapter| {
            let held = Self::or_empty(adapter, state)?;
            let arguments = (held, Field(sample.value.clone()), sample.time, sample.id, sample.arrival);
            adapter.call_method1(intern!(adapter.py(), "add"), arguments).map(Bound::unbind)
        });
    }

    fn merge(&self, state: &mut State, other: &State) {
        let Some(other) = &other.0 else { return };
        state.0 = self.attempt(|adapter| {
            adapter
                .call_method1(intern!(adapter.py(), "merge"), (Self::or_empty(adapter, state)?, other))
                .map(Bound::unbind)
        });
    }

    fn finish(&self, state: &State) -> Value {
        let value = self.attempt(|adapter| {
            adapter.call_method1(intern!(adapter.py(), "finish"), (Self::or_empty(adapter, state)?,))?.extract()
        });
        value.map_or(Value::Null, |Field(value)| value)
    }
}

/// Pickle would make every snapshot a program.
const UNSTORABLE: &str = "it is a Python object; leave append_only off, so that the events are stored instead";

impl Serialize for State {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(ser::Error::custom(UNSTORABLE))
    }
}

impl<'de> Deserialize<'de> for State {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom(UNSTORABLE))
    }
}
