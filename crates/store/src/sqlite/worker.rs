//! The thread that owns a connection.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::Mode;
use super::headroom::Headroom;
use super::session::File;
use crate::hub::{Hub, UNNUMBERED};
use crate::sql::Job;
use crate::{Clock, Error, Options, Result};

/// The most calls that share one commit.
const GROUP: usize = 256;
/// How often the file is checked for other processes' commits, while somebody listens.
const WATCH: Duration = Duration::from_millis(10);

type Answer = oneshot::Sender<Result<()>>;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Reader,
    Writer,
}

type Request = (Job, Answer);

pub(super) struct Worker(Option<(Sender<Request>, JoinHandle<()>)>);

/// What a worker's thread owns.
struct Executor {
    file: Arc<File>,
    /// `None` for a database of the user's.
    headroom: Option<Headroom>,
    clock: Clock,
    listeners: Arc<Hub>,
    requests: Receiver<Request>,
}

fn stopped() -> Error {
    Error::new("backend", "the thread that serves SQLite has stopped").in_doubt()
}

impl Worker {
    pub async fn start(role: Role, path: &str, mode: Mode, options: &Options, listeners: &Arc<Hub>) -> Result<Self> {
        let (sender, requests) = mpsc::channel();
        let (opened, is_open) = oneshot::channel();
        let headroom = (mode == Mode::Store).then(|| Headroom::new(path));
        // Half the timeout, so that a call which cannot get the lock knows that it wrote nothing.
        let busy_timeout = options.timeout / 2;
        let path = path.to_owned();
        let clock = options.clock.clone();
        let listeners = Arc::clone(listeners);
        // A send on `opened` fails only if the caller has stopped waiting.
        let serve = move || match File::open(path, mode, busy_timeout) {
            Err(error) => {
                let _ = opened.send(Err(error));
            }
            Ok(file) => {
                let _ = opened.send(Ok(()));
                let executor = Executor { file: Arc::new(file), headroom, clock, listeners, requests };
                match role {
                    Role::Reader => executor.serve_reads(),
                    Role::Writer => executor.serve_writes(),
                }
            }
        };
        let thread = thread::Builder::new().name("retide-sqlite".into()).spawn(serve);
        let thread =
            thread.map_err(|error| Error::new("backend", format!("cannot start a thread for SQLite: {error}")))?;
        is_open.await.map_err(|_| stopped())?.map(|()| Self(Some((sender, thread))))
    }

    pub fn submit(&self, job: Job) -> oneshot::Receiver<Result<()>> {
        let (answer, result) = oneshot::channel();
        if let Some((sender, _)) = &self.0 {
            // If the thread has stopped, `answer` is dropped, and the caller learns of it from `result`.
            let _ = sender.send((job, answer));
        }
        result
    }

    pub async fn run(&self, job: Job) -> Result<()> {
        self.submit(job).await.map_err(|_| stopped())?
    }
}

/// Waits for the connection to close, so that a program that ends leaves one whole file.
impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            // This fails only if the thread panicked, which has been printed, and reported to its callers.
            let _ = thread.join();
        }
    }
}

impl Executor {
    fn run(&self, job: Job) -> Result<()> {
        let waited = || Err(Error::new("backend", "a transaction waited for something outside SQLite"));
        job(Arc::clone(&self.file) as _, self.clock.now()).now_or_never().unwrap_or_else(waited)
    }

    fn roll_back(&self) {
        if self.file.is_in_transaction()
            && let Err(error) = self.file.command("ROLLBACK")
        {
            tracing::warn!(%error, "cannot roll back a SQLite transaction, so the file may stay locked");
        }
    }

    fn serve_reads(&self) {
        let (mut version, mut checked_at) = (None, Instant::now());
        loop {
            let is_watching = !self.listeners.is_empty();
            match self.requests.recv_timeout(if is_watching { WATCH } else { Duration::MAX }) {
                Ok((job, answer)) if !answer.is_closed() => {
                    // Reading the version takes the snapshot, which has to wait while another process recovers the log.
                    let begun = self.file.command("BEGIN");
                    let begun = begun.and_then(|()| {
                        self.file.retry_while_busy(|| !answer.is_closed(), || self.file.data_version().map(drop))
                    });
                    let result = begun.and_then(|()| self.run(job));
                    self.roll_back();
                    // This fails only if the caller has stopped waiting.
                    let _ = answer.send(result);
                }
                Err(RecvTimeoutError::Disconnected) => return,
                _ => {}
            }
            if is_watching && checked_at.elapsed() >= WATCH {
                let seen = match self.file.data_version() {
                    Ok(seen) => Some(seen),
                    Err(error) => {
                        tracing::debug!(%error, "cannot check SQLite for other processes' commits; trying again");
                        None
                    }
                };
                if std::mem::replace(&mut version, seen) != seen {
                    self.listeners.send_missed();
                }
                checked_at = Instant::now();
            }
        }
    }

    /// Calls that queued up during one sync share the next.
    fn serve_writes(&self) {
        while let Ok(first) = self.requests.recv() {
            let (jobs, answers): (Vec<_>, Vec<_>) =
                [first].into_iter().chain(self.requests.try_iter()).take(GROUP).unzip();
            let outcome = self.commit(jobs, &answers);
            self.roll_back();
            for key in self.file.notifications.lock().drain(..) {
                self.listeners.send(&key, UNNUMBERED, &[]);
            }
            for (index, answer) in answers.into_iter().enumerate() {
                let result = match &outcome {
                    Ok(results) => results[index].clone(),
                    Err(error) => Err(error.clone()),
                };
                // This fails only if the caller has stopped waiting.
                let _ = answer.send(result);
            }
            let is_store = self.headroom.is_some();
            if is_store && let Err(error) = self.file.checkpoint_if_due() {
                tracing::debug!(%error, "SQLite's WAL could not be checkpointed; the next commit tries again");
            }
        }
    }

    fn commit(&self, jobs: Vec<Job>, answers: &[Answer]) -> Result<Vec<Result<()>>> {
        let file = &self.file;
        file.retry_while_busy(|| !answers.iter().all(Answer::is_closed), || file.command("BEGIN IMMEDIATE"))?;
        if let Some(headroom) = &self.headroom {
            headroom.limit(file)?;
        }
        let is_alone = jobs.len() == 1;
        let mut results = Vec::new();
        for (job, answer) in jobs.into_iter().zip(answers) {
            // A caller that timed out was told that it may have written. Writing much later would be worse.
            if answer.is_closed() {
                results.push(Ok(()));
                continue;
            }
            // A job that is alone needs no savepoint, since its failure rolls back the whole transaction.
            if is_alone {
                self.run(job)?;
                results.push(Ok(()));
                continue;
            }
            file.command("SAVEPOINT call")?;
            let result = self.run(job);
            match &result {
                // A full disk rolls back the whole transaction.
                Err(error) if !file.is_in_transaction() => return Err(error.clone()),
                Err(_) => file.command("ROLLBACK TO call")?,
                Ok(()) => {}
            }
            file.command("RELEASE call")?;
            results.push(result);
        }
        // Outside WAL mode, which a database of the user's may be, a commit waits for readers.
        file.retry_while_busy(|| true, || file.commit()).map(|()| results)
    }
}
