//! Durable tables. Each method blocks, without the GIL.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::ArrowWriter;
use pyo3::prelude::*;
use retide_core::{Key, Time};
use retide_formats::internal::Batches;
use retide_table::internal::Json;
use retide_table::{Ingest, Notice, Post, Query};
use tokio::sync::watch;

use crate::call::{Local, block_on};
use crate::error::{Failure, Result, usage};
use crate::frame::{Data, Frame, Shaper};
use crate::job::{self, Clock};
use crate::store::{Shared, Store, shared};
use crate::values::{PlainOutcome, plain_outcome};
use crate::window::{Counts, counts};

#[pyclass(frozen, module = "retide._native")]
pub struct Table(Local<retide_table::Table>, watch::Sender<bool>);

impl Table {
    fn new(table: retide_table::Table) -> Result<Self> {
        Ok(Self(Local::new(table)?, watch::Sender::new(false)))
    }
}

#[pyfunction]
pub fn create_table(py: Python<'_>, store: &Store, name: &str, job: &str) -> Result<Table> {
    let (store, job) = (store.lazy()?, job::parse(job)?);
    Table::new(block_on(py, async { Ok(retide_table::Table::create(&store.open().await?, name, &job).await?) })?)
}

#[pyfunction]
pub fn open_table(py: Python<'_>, store: &Store, name: &str) -> Result<Table> {
    let store = store.lazy()?;
    Table::new(block_on(py, async { Ok(retide_table::Table::open(&store.open_existing().await?, name).await?) })?)
}

#[pyfunction]
pub fn list_tables(py: Python<'_>, store: &Store) -> Result<Vec<String>> {
    let store = store.lazy()?;
    block_on(py, async { Ok(retide_table::Table::list(&store.open_existing().await?).await?) })
}

#[pyfunction]
pub fn drop_table(py: Python<'_>, store: &Store, name: &str) -> Result<bool> {
    let store = store.lazy()?;
    block_on(py, async { Ok(retide_table::Table::drop(&store.open_existing().await?, name).await?) })
}

/// A table reads bytes, and Parquet is the format that keeps a frame's types. But it has no timestamps in seconds.
fn as_parquet(batches: Batches) -> Result<Vec<u8>> {
    let unfit = |error| retide_formats::Error::reading("the data", error);
    let portable = |field: &FieldRef| match field.data_type() {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            Field::new(field.name(), DataType::Timestamp(TimeUnit::Millisecond, zone.clone()), true)
        }
        DataType::Date64 => Field::new(field.name(), DataType::Date32, true),
        _ => Field::clone(field),
    };
    let schema = Arc::new(Schema::new(batches.schema().fields().iter().map(portable).collect::<Vec<_>>()));
    let mut writer = ArrowWriter::try_new(Vec::new(), Arc::clone(&schema), None).map_err(unfit)?;
    for batch in batches {
        let columns = batch?.into_parts().1.into_iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| arrow_cast::cast(&column, field.data_type()));
        writer.write(&RecordBatch::try_new(Arc::clone(&schema), columns.collect::<Result<_, _>>()?)?).map_err(unfit)?;
    }
    Ok(writer.into_inner().map_err(unfit)?)
}

fn body(data: Data) -> Result<Vec<u8>> {
    match data {
        Data::Files(_) => Err(usage("post takes records, a frame or bytes; ingest takes files")),
        Data::Bytes(bytes) => Ok(bytes.to_vec()),
        Data::Arrow(batches) => as_parquet(batches),
    }
}

#[pymethods]
impl Table {
    /// Ends the waits of its `Changes`.
    fn close(&self) {
        self.1.send_replace(true);
    }

    fn clock(&self) -> Result<Clock> {
        Ok(Clock::of(self.0.get()?.schema()))
    }

    fn columns(&self) -> Result<Vec<(String, bool)>> {
        Ok(self.0.get()?.schema().aggregates.iter().map(|agg| (agg.column_name(), agg.is_count())).collect())
    }

    fn version(&self, py: Python<'_>) -> Result<u64> {
        block_on(py, async { Ok(self.0.get()?.version().await?) })
    }

    fn version_at(&self, py: Python<'_>, time: i64) -> Result<u64> {
        block_on(py, async { Ok(self.0.get()?.version_at(time).await?) })
    }

    /// The receipt, as JSON.
    fn post(&self, py: Python<'_>, data: &Bound<'_, PyAny>, key: Option<&str>, is_atomic: bool) -> Result<String> {
        let (table, data) = (self.0.get()?, Data::of(data)?);
        block_on(py, async {
            let post = key.into_iter().fold(Post::new(body(data)?).atomic(is_atomic), Post::idempotency_key);
            Ok(Json::new(table).receipt(&table.post(post).await?))
        })
    }

    /// The counts, and the warnings.
    fn ingest(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> Result<(Counts, Vec<String>)> {
        let (table, data, mut warnings) = (self.0.get()?, Data::of(data)?, Vec::new());
        let interrupt = Arc::new(AtomicBool::new(false));
        let ingest = Ingest::new().interrupt_on(Arc::clone(&interrupt)).on_notice(|notice| {
            if let Notice::Warning(warning) = notice {
                warnings.push(warning.to_owned());
            }
        });
        let summary = block_on(py, async {
            let ingest = match data {
                Data::Files(paths) => paths.iter().fold(ingest, Ingest::file),
                data => ingest.stream("data", Cursor::new(body(data)?)),
            };
            Ok(table.ingest(ingest).await?)
        });
        // After Ctrl-C, this ends the threads that read ahead.
        interrupt.store(true, Ordering::SeqCst);
        Ok((counts(&summary?), warnings))
    }

    fn advance(&self, py: Python<'_>, to: Time) -> Result<u64> {
        block_on(py, async { Ok(self.0.get()?.advance(to).await?) })
    }

    fn rows(
        &self,
        py: Python<'_>,
        key: Option<Vec<String>>,
        from: Option<Time>,
        to: Option<Time>,
        as_of: Option<u64>,
    ) -> Result<Frame> {
        let query = key.map(Key::tuple).into_iter().fold(Query::new(), Query::key);
        let query = to.into_iter().fold(from.into_iter().fold(query, Query::from), Query::to);
        let table = self.0.get()?;
        block_on(py, async {
            let shaper = Shaper::new(table.schema().clone(), "", None);
            let (mut rows, mut batches) = (table.rows(as_of.into_iter().fold(query, Query::as_of)).await?, Vec::new());
            while let Some(page) = rows.next_page().await? {
                batches.push(shaper.rows(&page)?);
            }
            batches.extend(batches.is_empty().then(|| shaper.rows(&[])).transpose()?);
            Ok(Frame(batches))
        })
    }

    fn changes(&self, py: Python<'_>, after: u64) -> Result<Changes> {
        let changes = block_on(py, async { Ok(self.0.get()?.changes(after).await?) })?;
        Ok(Changes { changes: shared(changes)?, is_closed: self.1.subscribe() })
    }

    /// As NDJSON.
    fn rejects(&self, py: Python<'_>, after: u64) -> Result<String> {
        let table = self.0.get()?;
        block_on(py, async {
            let (mut rejects, json, mut lines) = (table.rejects(after).await?, Json::new(table), String::new());
            while let Some(page) = rejects.next_page().await? {
                lines.extend(page.iter().map(|reject| json.reject(reject) + "\n"));
            }
            Ok(lines)
        })
    }

    /// As JSON.
    fn status(&self, py: Python<'_>) -> Result<String> {
        let table = self.0.get()?;
        block_on(py, async { Ok(Json::new(table).status(&table.status().await?)) })
    }
}

#[pyclass(frozen, module = "retide._native")]
pub struct Changes {
    changes: Shared<retide_table::Changes>,
    is_closed: watch::Receiver<bool>,
}

#[pymethods]
impl Changes {
    fn next(&self, py: Python<'_>, waits: bool) -> Result<Option<PlainOutcome>> {
        let next = async {
            let mut changes = self.changes.get()?.lock().await;
            Ok(if waits { Some(changes.wait().await?) } else { changes.next().await? }.as_ref().map(plain_outcome))
        };
        let mut is_closed = self.is_closed.clone();
        block_on(py, async {
            tokio::select! {
                biased;
                true = async { is_closed.wait_for(|is_closed| *is_closed).await.is_ok() } => {
                    Err(Failure::Coded("closed", "the table is closed".into()))
                }
                outcome = next => outcome,
            }
        })
    }
}
