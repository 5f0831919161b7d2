//! An ingest under way: gathers what its sources read into commits.

use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_128;

use super::tail::NamedPipe;
use super::{Input, InputOptions, Notify, Origin, Parser};
use crate::commit::{Counts, NoteKey};
use crate::writer::{Piece, Position, Request, Submission};
use crate::{Error, Notice, Reject, Result, Table};

/// A commit is closed once it has this many bytes of input.
const COMMIT_BYTES: usize = 16 << 20;
/// A live source is committed once it pauses this long, and at least this often.
const PAUSE: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// How often a source that is at its end is looked at.
pub(super) const POLL: Duration = Duration::from_millis(50);
const SHOWN: u64 = 5;

/// What a source's thread hands over.
pub(super) struct Handful {
    pub piece: Option<Piece>,
    pub lost: Vec<Reject>,
    /// The source's position after it.
    pub note: Vec<u8>,
    pub warnings: Vec<String>,
    pub bytes_read: u64,
}

/// An ingest under way.
pub(super) struct Run<'a> {
    pub table: Table,
    pub options: InputOptions,
    pub follows: bool,
    pub commit_records: usize,
    pub interrupt: Arc<AtomicBool>,
    pub notify: Mutex<Notify<'a>>,
    /// With the number of commits.
    pub counts: Mutex<(Counts, u64)>,
    /// A source holds a clone until it first reaches its end.
    pub behind: Arc<()>,
    pub is_down: AtomicBool,
}

/// Runs `read` on a thread, which ends once nobody takes what it gives.
pub(super) fn in_background(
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
    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Ordering::SeqCst)
    }

    pub fn warn(&self, warning: &str) {
        self.notify.lock()(Notice::Warning(warning));
    }

    /// Silence counts only once every source is at its end.
    async fn advance_if_quiet(&self) -> Result<()> {
        match if Arc::strong_count(&self.behind) == 1 { self.table.advance_if_quiet().await } else { Ok(()) } {
            Err(error) if error.is_transient() => Ok(()),
            result => result,
        }
    }

    pub async fn idle(&self) -> Result<()> {
        tokio::time::sleep(POLL).await;
        self.advance_if_quiet().await
    }

    /// Pauses after an error that a follower waits out, and gives any other back.
    async fn bear(&self, error: Error) -> Result<()> {
        if !error.is_transient() || !self.follows || self.is_interrupted() {
            return Err(error);
        }
        if !self.is_down.swap(true, Ordering::SeqCst) {
            self.warn(&format!("{error}; trying again"));
        }
        tokio::time::sleep(POLL * 4).await;
        Ok(())
    }

    /// Holds on to the records through an outage, since a pipe or a rotated file cannot give them again.
    pub async fn commit(&self, submission: Submission, is_hurried: bool) -> Result<u64> {
        let mut is_in_doubt = false;
        loop {
            let result = match (self.try_commit(&submission, is_hurried).await, &submission.position) {
                (Err(error), Some(position)) if is_in_doubt && error.code() == "overtaken" => {
                    let landed =
                        |found: Option<(u64, ByteBuf)>| found.filter(|(_, note)| *note == position.note).ok_or(error);
                    self.table.note(&position.keys).await.and_then(landed).map(|(version, _)| version)
                }
                (result, _) => result,
            };
            match result {
                Ok(version) => return Ok(version),
                Err(error) => self.bear(error).await?,
            }
            is_in_doubt = true;
        }
    }

    /// Gives the version.
    async fn try_commit(&self, submission: &Submission, is_hurried: bool) -> Result<u64> {
        let request = Request { submissions: std::slice::from_ref(submission), is_hurried, ..Request::default() };
        let (version, receipts) = self.table.commit(&request).await?;
        self.is_down.store(false, Ordering::SeqCst);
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
    pub async fn drain(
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
                    Err(_) if size.is_none() => self.advance_if_quiet().await?,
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
                let has_room = submission.has_room_for_windows(&self.table)?
                    && submission.len() < self.commit_records
                    && bytes < COMMIT_BYTES;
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
        let mut handfuls = 0_u64;
        let read = move || {
            handfuls += 1;
            if has_ended {
                return Ok(None);
            }
            let piece = parser.next()?.map(Piece::encoded);
            has_ended = piece.is_none();
            let (warnings, bytes_read) = (std::mem::take(&mut parser.warnings), parser.bytes_read());
            Ok(Some(Handful { piece, lost: Vec::new(), note: handfuls.to_le_bytes().into(), warnings, bytes_read }))
        };
        // A position of this run alone tells whether a commit that was in doubt has landed.
        let key = self.follows.then(|| xxh3_128(&RandomState::new().hash_one(0).to_le_bytes()).to_le_bytes());
        self.drain(in_background(read)?, key.as_slice(), None, None).await
    }

    pub async fn source(&self, input: Input) -> Result<()> {
        let input = match input {
            Input::Stream(name, stream) => return self.stream(name, stream).await,
            // A named pipe, or what a shell substitutes.
            Input::File(path) if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) => {
                return self.stream(path.display().to_string(), Box::new(NamedPipe(path, None))).await;
            }
            positioned => positioned,
        };
        while !self.is_interrupted() {
            let result = match &input {
                Input::File(path) => self.file(path).await,
                #[cfg(feature = "redis")]
                Input::Redis(url, since, until) => self.redis(url, *since, *until).await,
                Input::Stream(..) => Ok(()),
            };
            match result {
                Err(error) if error.code() == "overtaken" => {}
                Err(error) => self.bear(error).await?,
                result => return result,
            }
        }
        Ok(())
    }
}
