//! Every crate's error as `retide.Error`.

use pyo3::prelude::*;
use pyo3::types::PyDict;

/// An error on its way to Python.
pub enum Failure {
    Coded(&'static str, String),
    Store(retide_store::Error),
    Python(PyErr),
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub fn usage(message: impl Into<String>) -> Failure {
    Failure::Coded("usage", message.into())
}

macro_rules! from_coded {
    ($($source:ty),+) => {$(
        impl From<$source> for Failure {
            fn from(error: $source) -> Self {
                Self::Coded(error.code(), error.to_string())
            }
        }
    )+};
}
from_coded!(retide_core::Error, retide_formats::Error, retide_table::Error);

impl From<retide_store::Error> for Failure {
    fn from(error: retide_store::Error) -> Self {
        Self::Store(error)
    }
}

impl From<arrow_schema::ArrowError> for Failure {
    fn from(error: arrow_schema::ArrowError) -> Self {
        retide_formats::Error::reading("the data", error).into()
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let raised = |py: Python<'_>| {
            let details = PyDict::new(py);
            let arguments = match failure {
                Failure::Python(error) => return Err(error),
                Failure::Coded(code, message) => (code, message),
                Failure::Store(error) => {
                    details.set_item("may_have_written", error.may_have_written())?;
                    details.set_item("floor", error.floor())?;
                    (error.code(), error.to_string())
                }
            };
            py.import("retide._errors")?.call_method("from_native", arguments, Some(&details)).map(Self::from_value)
        };
        Python::attach(raised).unwrap_or_else(|error| error)
    }
}
