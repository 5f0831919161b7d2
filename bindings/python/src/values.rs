//! Values, rows and deltas as the tuples that cross to Python.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyInt, PyString, PyType};
use pyo3::{Borrowed, IntoPyObjectExt};
use retide_core::{Delta, Key, Outcome, Phase, Row, RowId, Time, Value};

use crate::error::{Failure, Result};

/// `None`, a `str` or a `Decimal`. On the way in, any other number too.
pub struct Field(pub Value);

impl<'py> IntoPyObject<'py> for Field {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        static DECIMAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        match &self.0 {
            Value::Null => Ok(py.None().into_bound(py)),
            Value::Text(text) => text.into_bound_py_any(py),
            number => DECIMAL.import(py, "decimal", "Decimal")?.call1((number.to_string(),)),
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Field {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        static NUMBER: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let bad = |code, cause: &str| Failure::Coded(code, format!("{:?} {cause}", *value));
        Ok(Self(if value.is_none() {
            Value::Null
        } else if let Ok(text) = value.cast::<PyString>() {
            text.to_str().map_err(|_| bad("bad-value", "has a lone surrogate, so it is not text"))?.into()
        } else if let Ok(flag) = value.extract::<bool>() {
            flag.to_string().into()
        } else if value.is_instance_of::<PyInt>()
            && let Ok(integer) = value.extract::<i64>()
        {
            integer.into()
        } else if value.is_instance(NUMBER.import(value.py(), "numbers", "Number")?)? {
            let number = retide_core::internal::read_decimal(value.str()?.to_str()?.as_bytes());
            number.map_err(|_| bad("bad-number", "is not a finite decimal under 10^20"))?.0.into()
        } else {
            return Err(bad("bad-value", "is not text, a number or None").into());
        }))
    }
}

pub fn parts(key: &Key) -> Vec<String> {
    key.parts().map(Into::into).collect()
}

/// The key, start and end.
pub type PlainId = (Vec<String>, Time, Time);
/// The identity, phase, values and members.
pub type PlainRow<V = Field> = (PlainId, String, Vec<V>, Vec<String>);
/// Before and after.
pub type PlainDelta<V = Field> = (Option<PlainRow<V>>, Option<PlainRow<V>>);
/// The version, watermark, deltas and stale ids.
pub type PlainOutcome = (u64, Option<Time>, Vec<PlainDelta>, Vec<String>);

pub fn plain_id(id: &RowId) -> PlainId {
    (parts(&id.key), id.start, id.end)
}

pub fn plain_row(row: &Row) -> PlainRow {
    let members = row.members().iter().map(ToString::to_string).collect();
    (plain_id(&row.id()), row.phase.name().into(), row.values().iter().cloned().map(Field).collect(), members)
}

pub fn plain_outcome(outcome: &Outcome) -> PlainOutcome {
    let delta = |delta: &Delta| (delta.before.as_ref().map(plain_row), delta.after.as_ref().map(plain_row));
    let stale = outcome.stale.iter().map(ToString::to_string).collect();
    (outcome.version, outcome.watermark, outcome.deltas.iter().map(delta).collect(), stale)
}

/// A row to compare with others. Its values come as text, since a sum may be too large for a number.
pub fn comparable_row(((key, start, end), phase, values, members): PlainRow<String>) -> Result<Row> {
    let known = [Phase::Open, Phase::Closing, Phase::Final].into_iter().find(|known| known.name() == phase);
    let phase = known.ok_or_else(|| Failure::Coded("malformed-delta", format!("{phase:?} is not a phase")))?;
    let row = Row::new(RowId { key: Key::tuple(key), start, end }, phase, values.into_iter().map(Value::from));
    Ok(row.with_members(members.into_iter().map(Into::into)))
}
