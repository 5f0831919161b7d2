//! `retide.window`.

use std::io::{self, Cursor, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use retide_pipeline::internal::Plan;
use retide_pipeline::{Emit, Job, Notice, Run, Summary};

use crate::call::SIGNAL_CHECK_INTERVAL;
use crate::error::{Failure, Result};
use crate::frame::{Data, Frame, Shaper};
use crate::job;

/// How many times [`SIGNAL_CHECK_INTERVAL`] an interrupted run gets to stop. A run that is still waiting for its input
/// after that is left behind.
const GRACE: u32 = 20;

/// The counts of a `retide.Summary`, in its order.
pub type Counts = [u64; 7];

pub fn counts(summary: &Summary) -> Counts {
    let &Summary { applied, unchanged, stale, filtered, late, future, invalid, .. } = summary;
    [applied, unchanged, stale, filtered, late, future, invalid]
}

struct Shared<T>(Arc<Mutex<Vec<T>>>);

impl<T> Shared<T> {
    fn pair() -> (Self, Self) {
        let items = Arc::default();
        (Self(Arc::clone(&items)), Self(items))
    }

    fn extend(&self, items: impl IntoIterator<Item = T>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(items);
    }

    fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Write for Shared<u8> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes.iter().copied());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The rows, the counts, the rejects as NDJSON, and the warnings.
type Finished = (Frame, Counts, Vec<u8>, Vec<String>);

fn execute(job: Job, data: Data, threads: Option<usize>, interrupt: Arc<AtomicBool>) -> Result<Finished> {
    let plan = Plan::new(&job)?;
    let (mut schema, is_changelog) = (plan.schema.clone(), job.emit != Emit::Final);
    schema.phase = is_changelog;
    let input = if let Data::Arrow(batches) = &data {
        Some(crate::frame::unhidden_columns(&batches.schema(), &plan))
    } else {
        None
    };
    let shaper = Shaper::new(schema, job::model_for_bounds(&job), input);
    let shape =
        move |rows: &[_], outcomes: &[_]| if is_changelog { shaper.changes(outcomes) } else { shaper.rows(rows) };
    let (empty_batch, mut warnings) = (shape(&[], &[])?, Vec::new());
    let ((batches, output), (rejects, refused)) = (Shared::pair(), Shared::pair());

    let mut run = Run::new(job).interrupt_on(interrupt).rejects_stream(refused);
    if let Some(threads) = threads {
        run = run.threads(threads);
    }
    let run = match data {
        Data::Files(paths) => paths.iter().fold(run, Run::input_file),
        Data::Bytes(bytes) => run.input_stream("data", Cursor::new(bytes)),
        Data::Arrow(batches) => run.input_batches("data", batches),
    };
    let summary = run
        .output_rows(move |rows, outcomes| shape(rows, outcomes).map(|batch| output.extend([batch])))
        .on_notice(|notice| {
            if let Notice::Warning(warning) = notice {
                warnings.push(warning.to_owned());
            }
        })
        .execute()?;
    let mut batches = batches.take();
    if batches.is_empty() {
        batches.push(empty_batch);
    }
    Ok((Frame(batches), counts(&summary), rejects.take(), warnings))
}

/// The job runs on a thread of its own, since only the caller's can see Ctrl-C.
#[pyfunction]
pub fn window(py: Python<'_>, job: &str, data: &Bound<'_, PyAny>, threads: Option<usize>) -> Result<Finished> {
    let (job, data, interrupt) = (job::parse(job)?, Data::of(data)?, Arc::new(AtomicBool::new(false)));
    let ((sender, result), flag) = (channel(), Arc::clone(&interrupt));
    let spawned = std::thread::Builder::new().spawn(move || drop(sender.send(execute(job, data, threads, flag))));
    spawned.map_err(|error| Failure::Coded("threads", format!("cannot start a thread: {error}")))?;
    py.detach(move || {
        loop {
            match result.recv_timeout(SIGNAL_CHECK_INTERVAL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::Coded("internal", "the job stopped".into()));
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
            if let Err(signal) = Python::attach(|py| py.check_signals()) {
                interrupt.store(true, Ordering::SeqCst);
                drop(result.recv_timeout(SIGNAL_CHECK_INTERVAL * GRACE));
                return Err(signal.into());
            }
        }
    })
}
