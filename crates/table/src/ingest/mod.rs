//! Reads files, pipes and Redis streams into a table, each record once.

mod file;
mod parser;
mod progress;
#[cfg(feature = "redis")]
mod redis;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
pub use parser::InputOptions;
pub(crate) use parser::{Origin, Parser};
use tokio::sync::mpsc;

use crate::commit::{Counts, NoteKey};
use crate::writer::{Piece, Position, Request, Submission};
use crate::{Error, Notice, Reject, Result, Summary, Table};

/// A commit is closed once it has this many records, or bytes of input.
const COMMIT_RECORDS: usize = 100_000;
const COMMIT_BYTES: usize = 16 << 20;
/// A live source is committed once it pauses this long, and at least this often.
const PAUSE: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// How often a source that is at its end is looked at.
const POLL: Duration = Duration::from_millis(50);
const SHOWN: u64 = 5;

enum Input {
    File(PathBuf),
    Stream(String, Box<dyn Read + Send>),
    #[cfg(feature = "redis")]
    Redis(String, std::ops::RangeInclusive<u64>),
}

type Notify<'a> = Box<dyn FnMut(Notice<'_>) + Send + 'a>;

/// The sources of an ingest, and how to read them.
#[derive(Default)]
#[must_use]
pub struct Ingest<'a> {
    inputs: Vec<Input>,
    options: InputOptions,
    follows: bool,
    commit_records: Option<usize>,
    notify: Option<Notify<'a>>,
    interrupt: Arc<AtomicBool>,
}

impl<'a> Ingest<'a> {
    /// With no source yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file. What the table has had of it is skipped.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.inputs.push(Input::File(path.as_ref().into()));
        self
    }

    /// Adds a pipe, which has no position: all that it gives is new. `name` is for messages.
    pub fn stream(mut self, name: impl Into<String>, stream: impl Read + Send + 'static) -> Self {
        self.inputs.push(Input::Stream(name.into(), Box::new(stream)));
        self
    }

    /// Adds the Redis stream `redis://HOST/?stream=KEY`, from its cursor, or between two milliseconds, both included.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>, since: Option<u64>, until: Option<u64>) -> Self {
        self.inputs.push(Input::Redis(url.into(), since.unwrap_or(0)..=until.unwrap_or(u64::MAX)));
        self
    }

    /// How to read the sources.
    pub fn input(self, options: InputOptions) -> Self {
        Self { options, ..self }
    }

    /// Reads all sources at once, and waits at their ends for more. It also waits out an outage of the store.
    pub fn follow(self, follows: bool) -> Self {
        Self { follows, ..self }
    }

    /// Closes a commit at the first chunk that brings it to this many records. The default is 100,000.
    pub fn commit_records(self, records: usize) -> Self {
        Self { commit_records: Some(records), ..self }
    }

    /// Calls `notify` with progress, warnings and the first few refusals, after their commit.
    pub fn on_notice(self, notify: impl FnMut(Notice<'_>) + Send + 'a) -> Self {
        Self { notify: Some(Box::new(notify)), ..self }
    }

    /// Stops soon after `flag` is set.
    pub fn interrupt_on(self, interrupt: Arc<AtomicBool>) -> Self {
        Self { interrupt, ..self }
    }
}

/// What a source's thread hands over.
struct Handful {
    piece: Option<Piece>,
    lost: Vec<Reject>,
    /// The source's position after it.
    note: Vec<u8>,
    warnings: Vec<String>,
    bytes_read: u64,
}

/// An ingest under way.
struct Run<'a> {
    table: Table,
    options: InputOptions,
    follows: bool,
    commit_records: usize,
    interrupt: Arc<AtomicBool>,
    notify: Mutex<Notify<'a>>,
    /// With the number of commits.
    counts: Mutex<(Counts, u64)>,
}

/// Runs `read` on a thread, which ends once nobody takes what it gives.
fn in_background(
    mut read: impl FnMut() -> Result<Option<Handful>> + Send + 'static,
) -> Result<mpsc::Receiver<Result<Handful>>> {
    let (sender, receiver) = mpsc::channel(32);
    let pump = move || {
        while let Some(handful) = read().transpose() {
            if handful.is_err() | sender.blocking_send(handful).is_err() {
                return;
            }
        }
    };
    let started = std::thread::Builder::new().spawn(pump);
    started.map(|_| receiver).map_err(|error| Error::new("threads", format!("cannot start a thread: {error}")))
}

impl Run<'_> {
    fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::SeqCst)
    }

    fn warn(&self, warning: &str) {
        self.notify.lock()(Notice::Warning(warning));
    }

    async fn idle(&self) -> Result<()> {
        tokio::time::sleep(POLL).await;
        self.table.advance_if_quiet().await
    }

    /// Gives the version.
    async fn commit(&self, submission: Submission, is_hurried: bool) -> Result<u64> {
        let (version, receipts) =
            self.table.commit(&Request { submissions: &[submission], is_hurried, ..Request::default() }).await?;
        for receipt in receipts {
            let (receipt, mut counts) = (receipt?, self.counts.lock());
            for reject in receipt.rejects.iter().take(SHOWN.saturating_sub(counts.0.summary().refused()) as usize) {
                self.notify.lock()(Notice::Refused(&reject.to_string()));
            }
            counts.0.add(&receipt.summary);
            counts.1 += 1;
        }
        Ok(version)
    }

    /// Commits what a thread reads. `size` is that of a file that is not followed.
    async fn drain(
        &self,
        mut handfuls: mpsc::Receiver<Result<Handful>>,
        keys: &[NoteKey],
        mut follows: Option<u64>,
        size: Option<u64>,
    ) -> Result<()> {
        let mut next = None;
        while !self.is_interrupted() {
            let Some(first) = next.take() else {
                match tokio::time::timeout(POLL, handfuls.recv()).await {
                    Ok(None) => break,
                    Ok(handful) => next = handful,
                    Err(_) if size.is_none() => self.table.advance_if_quiet().await?,
                    Err(_) => {}
                }
                continue;
            };
            let (mut submission, mut handful, mut bytes, began) =
                (Submission::default(), first?, 0, std::time::Instant::now());
            let (note, bytes_read) = loop {
                handful.warnings.iter().for_each(|warning| self.warn(warning));
                bytes += handful.piece.as_ref().map_or(0, |piece| piece.chunk.text_bytes());
                submission.pieces.extend(handful.piece);
                submission.lost.extend(handful.lost);
                next = match size {
                    Some(_) => handfuls.recv().await,
                    None => tokio::time::timeout(PAUSE, handfuls.recv()).await.ok().flatten(),
                };
                let has_room = submission.len() < self.commit_records && bytes < COMMIT_BYTES;
                match next
                    .take_if(|next| next.is_ok() && has_room && (size.is_some() || began.elapsed() < LONGEST_WAIT))
                {
                    Some(more) => handful = more?,
                    None => break (handful.note, handful.bytes_read),
                }
            };
            if submission.len() + submission.lost.len() > 0 {
                submission.position = (!keys.is_empty()).then(|| Position { keys: keys.into(), follows, note });
                let is_hurried = submission.len() > 1000
                    && next.as_ref().is_some_and(|next| next.as_ref().is_ok_and(|next| next.piece.is_some()));
                follows = Some(self.commit(submission, is_hurried).await?);
                let records = self.counts.lock().0.summary().read();
                self.notify.lock()(Notice::progress(records, bytes_read, size));
            }
        }
        Ok(())
    }

    async fn stream(&self, name: String, stream: Box<dyn Read + Send>) -> Result<()> {
        let (mut parser, mut has_ended) =
            (Parser::new(&self.table, &self.options, Origin::Stream(name, stream))?, false);
        let read = move || {
            if has_ended {
                return Ok(None);
            }
            let piece = parser.next()?.map(Piece::encoded);
            has_ended = piece.is_none();
            let (warnings, bytes_read) = (std::mem::take(&mut parser.warnings), parser.bytes_read());
            Ok(Some(Handful { piece, lost: Vec::new(), note: Vec::new(), warnings, bytes_read }))
        };
        self.drain(in_background(read)?, &[], None, None).await
    }

    async fn source(&self, input: Input) -> Result<()> {
        let input = match input {
            Input::Stream(name, stream) => return self.stream(name, stream).await,
            // A named pipe, or what a shell substitutes.
            Input::File(path) if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) => {
                let name = path.display().to_string();
                let pipe = std::fs::File::open(&path).map_err(|error| retide_formats::Error::reading(&name, error))?;
                return self.stream(name, Box::new(pipe)).await;
            }
            positioned => positioned,
        };
        let mut is_down = false;
        while !self.is_interrupted() {
            let result = match &input {
                Input::File(path) => self.file(path).await,
                #[cfg(feature = "redis")]
                Input::Redis(url, range) => self.redis(url, range).await,
                Input::Stream(..) => Ok(()),
            };
            match result {
                Err(error) if error.code() == "overtaken" => {}
                Err(error) if error.is_transient() && self.follows => {
                    if !std::mem::replace(&mut is_down, true) {
                        self.warn(&format!("{error}; trying again"));
                    }
                    tokio::time::sleep(POLL * 4).await;
                }
                result => return result,
            }
        }
        Ok(())
    }
}

impl Table {
    /// Reads sources into the table. Their end makes nothing final.
    ///
    /// After a crash or an error, the same call goes on where the last commit left off, except in a pipe.
    /// [`Summary::written`] is the number of commits.
    pub async fn ingest(&self, ingest: Ingest<'_>) -> Result<Summary> {
        let Ingest { inputs, options, follows, commit_records, notify, interrupt } = ingest;
        for path in inputs.iter().filter_map(|input| if let Input::File(path) = input { Some(path) } else { None }) {
            path.metadata().map_err(|error| retide_formats::Error::reading(&path.display().to_string(), error))?;
        }
        let (notify, commit_records) =
            (notify.unwrap_or_else(|| Box::new(|_| {})).into(), commit_records.unwrap_or(COMMIT_RECORDS));
        let run =
            Run { table: self.clone(), options, follows, commit_records, interrupt, notify, counts: Mutex::default() };
        let mut sources = Vec::new();
        for input in inputs {
            if follows { sources.push(run.source(input)) } else { run.source(input).await? }
        }
        futures_util::future::try_join_all(sources).await?;
        let (counts, commits) = *run.counts.lock();
        let mut summary = counts.summary();
        (summary.written, summary.interrupted) = (commits, run.is_interrupted());
        Ok(summary)
    }
}
