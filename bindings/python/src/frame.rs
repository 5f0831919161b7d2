//! Arrow data in and out.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::{DataType, Field, FieldRef, SchemaRef};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyCapsule;
use retide_core::{Outcome, Row};
use retide_formats::internal::{Batches, ColumnTypes, Schema};
use retide_pipeline::internal::Plan;

use crate::error::{Failure, Result};

pub fn batches(data: &Bound<'_, PyAny>) -> Result<Batches> {
    let unreadable = |cause: PyErr| {
        if !cause.is_instance_of::<pyo3::exceptions::PyException>(data.py()) {
            return Failure::Python(cause);
        }
        retide_formats::Error::reading("the data", format!("{cause}; select just the columns that the job needs"))
            .into()
    };
    let stream: pyo3_arrow::PyRecordBatchReader = data.extract().map_err(unreadable)?;
    stream.into_reader().map_err(unreadable)
}

/// What users give as data.
pub enum Data {
    Files(Vec<PathBuf>),
    Bytes(PyBackedBytes),
    Arrow(Batches),
}

impl Data {
    pub fn of(data: &Bound<'_, PyAny>) -> Result<Self> {
        if data.is_exact_instance_of::<pyo3::types::PyList>() {
            return Ok(Self::Files(data.extract()?));
        }
        data.extract().map(Self::Bytes).or_else(|_| batches(data).map(Self::Arrow))
    }
}

/// The input's columns, without those that a computed field hides. Their types say nothing of its values.
pub fn unhidden_columns(input: &SchemaRef, plan: &Plan) -> SchemaRef {
    let is_hidden = |field: &FieldRef| {
        let alone = arrow_schema::Schema::new([Arc::clone(field)]);
        plan.spec.program.field_names().any(|name| retide_formats::internal::column_type(&alone, name).is_some())
    };
    Arc::new(arrow_schema::Schema::new(
        input.fields().iter().filter(|field| !is_hidden(field)).cloned().collect::<Vec<_>>(),
    ))
}

/// Makes batches of a job's rows, or of its changelog, in types that suit the input.
pub struct Shaper {
    types: ColumnTypes,
    /// For each part of the key, the type that it had before it became text.
    keys: Vec<Option<DataType>>,
}

impl Shaper {
    pub fn new(schema: Schema, time: &str, input: Option<SchemaRef>) -> Self {
        let Some(input) = input else { return Self { types: ColumnTypes::new(schema), keys: Vec::new() } };
        let restorable = |kind: &DataType| {
            kind.is_numeric() || matches!(kind, DataType::Boolean | DataType::Date32 | DataType::Timestamp(..))
        };
        let key = |name: &String| retide_formats::internal::column_type(&input, name).filter(restorable);
        Self { keys: schema.keys.iter().map(key).collect(), types: ColumnTypes::like(schema, time, &input) }
    }

    fn rows_of<'a>(&self, rows: impl Iterator<Item = &'a Row> + Clone) -> Result<RecordBatch, retide_formats::Error> {
        let (schema, mut columns, _) = self.types.batch(rows)?.into_parts();
        let mut fields = schema.fields().to_vec();
        let unfit = |error| retide_formats::Error::new("write", format!("a key does not fit its column: {error}"));
        for (at, kind) in self.keys.iter().enumerate().filter_map(|(at, kind)| Some((at, kind.as_ref()?))) {
            // A missing key is the empty text, which becomes null again.
            columns[at] = arrow_cast::cast(&columns[at], kind).map_err(unfit)?;
            fields[at] = Arc::new(Field::new(fields[at].name(), kind.clone(), true));
        }
        RecordBatch::try_new(Arc::new(arrow_schema::Schema::new(fields)), columns).map_err(unfit)
    }

    pub fn rows(&self, rows: &[Row]) -> Result<RecordBatch, retide_formats::Error> {
        self.rows_of(rows.iter())
    }

    pub fn changes(&self, outcomes: &[Outcome]) -> Result<RecordBatch, retide_formats::Error> {
        self.types.changes(outcomes, |rows| self.rows_of(rows.iter().copied()))
    }
}

/// Batches in memory, which can be read any number of times. There is at least one.
#[pyclass(frozen, module = "retide._native")]
pub struct Frame(pub Vec<RecordBatch>);

#[pymethods]
impl Frame {
    fn __len__(&self) -> usize {
        self.0.iter().map(RecordBatch::num_rows).sum()
    }

    fn columns(&self) -> Vec<String> {
        self.0[0].schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// The protocol lets a producer ignore the schema that is asked for.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let reader = RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), self.0[0].schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }
}
