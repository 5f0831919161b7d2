//! Durable tables. Each method blocks, without the GIL.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pyo3::prelude::*;
use retide_core::{Key, Outcome, Time};
use retide_table::internal::{Json, json, with_changed_flags};
use retide_table::{Adjustment, AdjustmentQuery, Erase, Explain, Ingest, Notice, Post, Query, Rebuild, Schedule};
use tokio::sync::watch;

use crate::call::{Local, block_on};
use crate::error::{Failure, Result, usage};
use crate::frame::{Data, Frame, Shaper};
use crate::job::{self, Clock};
use crate::store::{Shared, Store, shared};
use crate::table_events::{Events, Selection};
use crate::table_frame;
use crate::values::{PlainOutcome, plain_outcome};
use crate::window::{Counts, counts};

/// How long a post waits for the table's children.
const CHILDREN_WAIT: Duration = Duration::from_secs(1);

/// The version, the number of rows, their range, and whether the time is past the wall clock.
type PlainPreview = (u64, u64, Option<(Time, Time)>, bool);

#[pyclass(frozen, module = "retide._native")]
pub struct Table(Local<retide_table::Table>, watch::Sender<bool>);

impl Table {
    fn new(table: retide_table::Table) -> Result<Self> {
        Ok(Self(Local::new(table)?, watch::Sender::new(false)))
    }

    /// For the table that has taken this one's place. Closing it also ends the waits that began before.
    fn successor(&self, table: retide_table::Table) -> Result<Self> {
        Ok(Self(Local::new(table)?, self.1.clone()))
    }
}

fn keep_warnings(warnings: &mut Vec<String>) -> impl FnMut(Notice<'_>) + Send {
    |notice| {
        if let Notice::Warning(warning) = notice {
            warnings.push(warning.to_owned());
        }
    }
}

fn adjustment_frame(table: &retide_table::Table, adjustments: &[Adjustment]) -> Result<Frame> {
    let rows: Vec<_> = adjustments.iter().map(|adjustment| table.adjustment_row(adjustment)).collect();
    Ok(Frame(vec![Shaper::new(table.adjustment_schema(), "", None).rows(&rows)?]))
}

/// `flags` is a job with only those that change.
fn rebuild_of<'a>(table: &retide_table::Table, flags: &str, unset: &[String], skipped: &[u64]) -> Result<Rebuild<'a>> {
    let job = with_changed_flags(table.job(), &job::parse(flags)?, unset)?;
    Ok(skipped.iter().copied().fold(Rebuild::new().job(job), Rebuild::skip_advance))
}

/// The table, and the warnings.
#[pyfunction]
pub fn create_table(py: Python<'_>, store: &Store, name: &str, job: &str) -> Result<(Table, Vec<String>)> {
    let (store, job, mut warnings) = (store.lazy()?, job::parse(job)?, Vec::new());
    let table = block_on(py, async {
        let mut notify = keep_warnings(&mut warnings);
        Ok(retide_table::Table::create_with_notices(&store.open().await?, name, &job, &mut notify).await?)
    })?;
    Ok((Table::new(table)?, warnings))
}

#[pyfunction]
pub fn table_warnings(job: &str) -> Result<Vec<String>> {
    Ok(retide_pipeline::internal::table_warnings(&job::parse(job)?))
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
            let mut post = match data {
                Data::Files(_) => return Err(usage("post takes records, a frame or bytes; ingest takes files")),
                Data::Bytes(bytes) => Post::new(bytes),
                Data::Arrow(batches) => table_frame::post(batches)?,
            };
            if let Some(key) = key {
                post = post.idempotency_key(key);
            }
            let mut receipt = table.post(post.atomic(is_atomic)).await?;
            // A script may end right after its post. A child that takes longer is left to the background.
            if let Ok(Err(error)) = tokio::time::timeout(CHILDREN_WAIT, table.update_children()).await {
                receipt.warnings.push(error.to_string());
            }
            Ok(Json::new(table).receipt(&receipt))
        })
    }

    /// The counts, and the warnings.
    fn ingest(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> Result<(Counts, Vec<String>)> {
        let (table, data, mut warnings) = (self.0.get()?, Data::of(data)?, Vec::new());
        let interrupt = Arc::new(AtomicBool::new(false));
        let ingest = Ingest::new().interrupt_on(Arc::clone(&interrupt)).on_notice(keep_warnings(&mut warnings));
        let summary = block_on(py, async {
            let ingest = match data {
                Data::Files(paths) => paths.iter().fold(ingest, Ingest::file),
                Data::Bytes(bytes) => ingest.stream("data", Cursor::new(bytes.to_vec())),
                Data::Arrow(batches) => ingest.frame("data", table_frame::frame(batches)?),
            };
            Ok(table.ingest(ingest).await?)
        });
        // After Ctrl-C, this ends the threads that read ahead.
        interrupt.store(true, Ordering::SeqCst);
        Ok((counts(&summary?), warnings))
    }

    /// The version, and a warning if the time is past the wall clock.
    fn advance(&self, py: Python<'_>, to: Time, is_forced: bool) -> Result<(u64, Option<String>)> {
        let table = self.0.get()?;
        block_on(py, async {
            if is_forced {
                return Ok((table.force_advance(to).await?, None));
            }
            let warning = table.advance_warning(to).await?;
            Ok((table.advance(to).await?, warning))
        })
    }

    fn catch_up(&self, py: Python<'_>) -> Result<()> {
        block_on(py, async { Ok(self.0.get()?.catch_up().await?) })
    }

    /// The new table, and the warnings.
    fn rebuild(
        &self,
        py: Python<'_>,
        flags: &str,
        unset: Vec<String>,
        skipped: Vec<u64>,
        keep_as: &str,
    ) -> Result<(Self, Vec<String>)> {
        let (table, mut warnings) = (self.0.get()?, Vec::new());
        let rebuild = rebuild_of(table, flags, &unset, &skipped)?.on_notice(keep_warnings(&mut warnings));
        let new = block_on(py, async { Ok(table.rebuild(rebuild, keep_as).await?) })?;
        Ok((self.successor(new)?, warnings))
    }

    /// Each difference as JSON, and the warnings.
    fn preview_rebuild(
        &self,
        py: Python<'_>,
        flags: &str,
        unset: Vec<String>,
        skipped: Vec<u64>,
    ) -> Result<(Vec<String>, Vec<String>)> {
        let (table, mut warnings) = (self.0.get()?, Vec::new());
        let rebuild = rebuild_of(table, flags, &unset, &skipped)?.on_notice(keep_warnings(&mut warnings));
        let lines = block_on(py, async {
            let (mut differences, mut lines) = (table.preview_rebuild(rebuild).await?, Vec::new());
            while let Some(difference) = differences.next_value().await? {
                lines.push(json::to_string(&difference));
            }
            Ok(lines)
        })?;
        Ok((lines, warnings))
    }

    /// What was erased, or would be, as JSON. With it comes the table that has the name now.
    fn erase(&self, py: Python<'_>, key: Vec<String>, force: bool, dry_run: bool) -> Result<(Self, String)> {
        let (table, erase) = (self.0.get()?, Erase::key(Key::tuple(key)).force(force));
        let erasure = block_on(py, async {
            Ok(if dry_run { table.preview_erasure(erase).await? } else { table.erase(erase).await? })
        })?;
        Ok((self.successor(table.newest())?, json::to_string(&Json::erasure_value(erasure))))
    }

    fn preview_advance(&self, py: Python<'_>, to: Time) -> Result<PlainPreview> {
        let preview = block_on(py, async { Ok(self.0.get()?.preview_advance(to).await?) })?;
        Ok((preview.version, preview.rows, preview.times.map(|times| (times.start, times.end)), preview.is_past_clock))
    }

    fn events(&self, py: Python<'_>, selection: &Selection) -> Result<Events> {
        Events::new(block_on(py, async { Ok(self.0.get()?.events(selection.0.clone()).await?) })?)
    }

    /// As NDJSON.
    fn id_history(&self, py: Python<'_>, id: Vec<String>) -> Result<Vec<u8>> {
        let table = self.0.get()?;
        let records = block_on(py, async { Ok(table.id_history(Key::tuple(id), 0).await?.collect().await?) })?;
        Ok(json::lines(records.into_iter().map(Json::id_record_value)))
    }

    /// The version, and the number of events.
    fn retract(&self, py: Python<'_>, selection: &Selection) -> Result<(u64, u64)> {
        let retracted = block_on(py, async { Ok(self.0.get()?.retract(selection.0.clone()).await?) })?;
        Ok((retracted.version, retracted.events))
    }

    /// The number of events, the version with the deltas, and the adjustments of a table that takes them.
    fn preview_retraction(&self, py: Python<'_>, selection: &Selection) -> Result<(u64, PlainOutcome, Option<Frame>)> {
        let table = self.0.get()?;
        let preview = block_on(py, async { Ok(table.preview_retraction(selection.0.clone()).await?) })?;
        let adjustments = table.job().adjust.as_ref().map(|_| adjustment_frame(table, &preview.adjustments));
        let outcome = plain_outcome(&Outcome::new(preview.version, None, preview.deltas));
        Ok((preview.events, outcome, adjustments.transpose()?))
    }

    /// As JSON.
    fn explain(&self, py: Python<'_>, key: Vec<String>, time: Time, is_start: bool) -> Result<String> {
        let (table, key) = (self.0.get()?, Key::tuple(key));
        let subject = if is_start { Explain::starting(key, time) } else { Explain::at(key, time) };
        block_on(py, async { Ok(Json::new(table).explanation(&table.explain_rows(subject.in_full()).await?)) })
    }

    /// The first fault, the version, and the numbers of rows and of final rows.
    fn verify(&self, py: Python<'_>, repairs: bool) -> Result<(Option<String>, u64, u64, u64)> {
        let table = self.0.get()?;
        block_on(py, async {
            if repairs {
                table.repair().await?;
            }
            let verdict = table.verify().await?;
            Ok((verdict.fault, verdict.version, verdict.rows, verdict.final_rows))
        })
    }

    fn update_schedule(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> Result<u64> {
        let table = self.0.get()?;
        let lines = Schedule::bytes(job::schedule_text(py, table.schema(), data)?);
        block_on(py, async { Ok(table.update_schedule(&lines).await?) })
    }

    /// Each line as JSON.
    fn schedule(&self, py: Python<'_>) -> Result<Vec<String>> {
        let table = self.0.get()?;
        block_on(py, async {
            Ok(table.schedule().await?.iter().map(|line| line.to_json(&table.schema().keys)).collect())
        })
    }

    /// `shaping` is whether to fill, the size for running totals, and whether to restate.
    fn rows(
        &self,
        py: Python<'_>,
        key: Option<Vec<String>>,
        from: Option<Time>,
        to: Option<Time>,
        as_of: Option<u64>,
        shaping: (bool, Option<String>, bool),
    ) -> Result<Frame> {
        let (fill, running, is_restated) = shaping;
        let mut query = Query::new().fill(fill).restated(is_restated);
        if let Some(size) = running {
            query = query.running(size);
        }
        if let Some(key) = key {
            query = query.key(Key::tuple(key));
        }
        if let Some(from) = from {
            query = query.from(from);
        }
        if let Some(to) = to {
            query = query.to(to);
        }
        if let Some(version) = as_of {
            query = query.as_of(version);
        }
        let table = self.0.get()?;
        block_on(py, async {
            let shaper = Shaper::new(table.schema_of(&query)?, "", None);
            let mut rows = table.rows(query).await?;
            let mut batches = Vec::new();
            while let Some(page) = rows.next_page().await? {
                batches.push(shaper.rows(&page)?);
            }
            if batches.is_empty() {
                batches.push(shaper.rows(&[])?);
            }
            Ok(Frame(batches))
        })
    }

    /// `form` is whether they are net, and whether the rows are filled.
    fn adjustments(
        &self,
        py: Python<'_>,
        key: Option<Vec<String>>,
        times: (Option<Time>, Option<Time>),
        versions: (u64, Option<u64>),
        form: (bool, bool),
    ) -> Result<Frame> {
        let ((from, to), (after, through), (is_net, fill)) = (times, versions, form);
        let mut query = AdjustmentQuery::new().after(after).net(is_net).fill(fill);
        if let Some(key) = key {
            query = query.key(Key::tuple(key));
        }
        if let Some(from) = from {
            query = query.from(from);
        }
        if let Some(to) = to {
            query = query.to(to);
        }
        if let Some(through) = through {
            query = query.through(through);
        }
        let table = self.0.get()?;
        block_on(py, async { adjustment_frame(table, &table.adjustments(query).await?.collect().await?) })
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
