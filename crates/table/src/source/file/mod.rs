//! One file as a source. `ingest/rotation.rs` decides which files a path stands for, and in what order.

pub(crate) mod format_1;
mod identity;
mod open_file;
mod pass;
mod pointers;
mod position;
mod rotated;
mod scope;
mod tail;
mod watcher;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use identity::Recognition;
pub(crate) use identity::{Reach, Survey};
pub(crate) use open_file::{Look, OpenFile};
use pass::{Pass, Progress};
use pointers::Precedents;
pub(crate) use pointers::{empty_file_at, last_file_at};
pub(crate) use position::FirstRecord;
use position::Position;
use retide_formats::internal::Data;
use retide_pipeline::internal::{Plan, RecordReader};
pub(crate) use rotated::{Kinship, Neighbour, Rank, are_in_series, open_neighbours};
use tail::{Follower, Signals, Tail};
pub(crate) use watcher::Watcher;

use super::background::ReaderThread;
use super::{Context, Identity, Next, POLL, ReadBatch, Source};
use crate::commit::{Metadata, MetadataKey};
use crate::format::v2::positions::KeptFormats;
use crate::writer::{GroupEncoder, RecordSlice};
use crate::{Reject, Result, busy};

/// A file that has at least one record.
pub(crate) struct FileInput {
    /// Where it is, or was when it was opened.
    pub path: PathBuf,
    /// The path that the user gave.
    pub named_path: PathBuf,
    /// The path that it was written under, without symbolic links.
    pub home: PathBuf,
    /// `None` if it is read by its path.
    pub open: Option<Arc<OpenFile>>,
    pub look: Look,
    pub first: FirstRecord,
    pub role: Role,
    pub state: FileState,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// It was found at the path that the user gave. It `may_hide_loss` if an earlier file there began with the same
    /// record, and could not be read to its end. Nothing was lost if this one turns out to have the same records.
    Named { may_hide_loss: bool },
    /// It was found beside that path.
    Rotated,
}

/// What a file's source and whoever started it tell each other.
#[derive(Default)]
pub(crate) struct FileState {
    /// How much of a followed file the table has.
    pub committed_bytes: AtomicU64,
    /// Whether it has been compared with all that the table has had under its keys.
    pub is_compared: AtomicBool,
    /// Whether a later file at its path is being read.
    pub has_successor: AtomicBool,
    /// Whether it is no longer followed.
    pub is_retired: AtomicBool,
}

pub(crate) fn unreadable(path: &Path, error: std::io::Error) -> crate::Error {
    retide_formats::Error::reading(&path.display().to_string(), error).into()
}

/// The path without symbolic links, or else as it is.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The reject for a followed file that could not be read to its end.
pub(crate) fn overwritten(path: &Path) -> Reject {
    let cause = "the file was truncated or replaced, and no copy of it is in its directory, so any records that were \
        added since it was last read are lost; rotate it by renaming it";
    Reject::lost(path.display().to_string(), "truncated", cause.into())
}

/// The data of a file that is held open. It ends at the file's end.
pub(crate) fn data_of(path: &Path, file: &Arc<OpenFile>) -> Data {
    Data::Stream(path.display().to_string(), Box::new(Tail::new(Arc::clone(file), None)))
}

/// The first record of some data, if it has one.
pub(crate) fn first_record(context: &Context<'_>, data: Data) -> Result<Option<FirstRecord>> {
    busy(true, || {
        let plan = context.table.0.compiled.plan_for(&context.options)?;
        let records = context.options.records.as_ref().or(context.table.job().records.as_ref());
        let mut reader = RecordReader::new(Arc::clone(&plan), data).looking_ahead_in(None);
        let mut first: Option<FirstRecord> = None;
        while first.as_ref().is_none_or(|first| first.readable.is_none()) {
            let chunk = match reader.next_chunk() {
                Ok(Some(chunk)) => chunk,
                Err(error) if first.is_none() => return Err(error.into()),
                // The pass over the file reports such an error, after the records before it.
                Ok(None) | Err(_) => break,
            };
            let Some(found) = position::first_record(&chunk) else { continue };
            match &mut first {
                Some(first) => first.readable = found.readable,
                None => {
                    let scope = scope::scope(&chunk.raw.input, &plan, records.map(String::as_str));
                    first = Some(FirstRecord { scope, ..found });
                }
            }
        }
        Ok(first)
    })
}

impl FileInput {
    fn is_overwritten(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.is_overwritten())
    }

    fn next_slice(&self, reader: &mut RecordReader) -> Result<Option<RecordSlice>> {
        match reader.next_chunk() {
            // A content that was cut off may end anywhere. Whoever follows the path reports the loss.
            Err(_) if self.is_overwritten() => Ok(None),
            chunk => Ok(chunk?.map(RecordSlice::new)),
        }
    }

    /// A reader from its start. With `signals`, it waits at the end.
    fn reader(&self, plan: &Arc<Plan>, formats: &KeptFormats, signals: Option<Arc<Signals>>) -> RecordReader {
        let by_path = Data::Path(self.path.clone());
        let reader = match &self.open {
            None => RecordReader::new(Arc::clone(plan), by_path),
            Some(open) => {
                let stream = Data::Stream(by_path.name(), Box::new(Tail::new(Arc::clone(open), signals)));
                RecordReader::new(Arc::clone(plan), stream).looking_ahead_in(Some(by_path))
            }
        };
        reader.with_formats(formats.under(&plan.formats))
    }
}

#[derive(Default)]
struct Pointing {
    /// The key that the pointers lead to.
    key: MetadataKey,
    has_path: bool,
    /// See [`Precedents::has_known_file`].
    has_known_file: bool,
    /// Whether pointers have been stored that know the file by a record.
    is_done: bool,
}

pub(crate) struct FileSource {
    input: Arc<FileInput>,
    /// The file, if it is followed.
    followed: Option<Arc<OpenFile>>,
    /// What `identify` found, for `seek`.
    home: String,
    has_adopted: bool,
    precedents: Precedents,
    /// The pointers that are stored with its batches.
    pointing: Pointing,
    /// The pass that is under way, and what keeps it waiting at the end of a followed file.
    pass: Option<ReaderThread>,
    follower: Follower,
    /// The file's length when the pass began.
    first_length: u64,
    /// How much of the file the batches so far have had.
    batched_bytes: u64,
}

impl FileSource {
    pub fn new(context: &Context<'_>, input: Arc<FileInput>) -> Self {
        let is_followed = context.follows && matches!(input.role, Role::Named { .. });
        Self {
            followed: input.open.clone().filter(|_| is_followed),
            first_length: input.look.length,
            input,
            has_adopted: false,
            home: String::new(),
            pointing: Pointing::default(),
            precedents: Precedents::default(),
            pass: None,
            follower: Follower::default(),
            batched_bytes: 0,
        }
    }

    fn length(&self, file: &OpenFile) -> Result<u64> {
        Ok(file.look().map_err(|error| unreadable(&self.input.path, error))?.length)
    }

    /// Adds the metadata by which the position after a batch is found once the file has been rotated.
    fn add_metadata(&mut self, context: &Context<'_>, batch: &mut ReadBatch) -> Result<()> {
        let position = Position::decode(context, Some(&Metadata { version: 0, value: batch.position.clone() }))?;
        let metadata = &mut batch.submission.metadata;
        if let Some([first, _]) = position.details.ends {
            metadata.push((self.input.content_key(first), batch.position.clone()));
        }
        let Pointing { key, has_path, has_known_file, is_done } = self.pointing;
        if !is_done {
            let is_last_at_path = has_path && (position.details.ends.is_some() || !has_known_file);
            metadata.extend(self.input.pointers(context, key, &position, is_last_at_path));
            self.pointing.is_done = position.first_record().is_some();
        }
        Ok(())
    }

    /// What a followed file has after its pass has ended. A writer may come back to it long after it was rotated.
    async fn after_pass(&self, file: &OpenFile) -> Result<Next> {
        if !file.is_intact().map_err(|error| unreadable(&self.input.path, error))? {
            return Ok(Next::End);
        }
        let length = self.length(file)?;
        if length > self.first_length.max(self.follower.0.last_end.load(SeqCst)) {
            return Ok(Next::Replaced);
        }
        self.input.state.committed_bytes.fetch_max(length, SeqCst);
        if self.input.state.is_retired.load(SeqCst) {
            return Ok(Next::End);
        }
        tokio::time::sleep(POLL).await;
        Ok(Next::Idle)
    }
}

impl Source for FileSource {
    async fn identify(&mut self, context: &Context<'_>) -> Result<Identity> {
        if let Some(file) = &self.followed {
            self.first_length = self.length(file)?;
        }
        let has_path = self.input.has_path();
        let Recognition { identity, home, has_adopted } = self.input.recognise(context).await?;
        self.home = home;
        self.has_adopted = has_adopted;
        self.precedents = self.input.precedents(context).await?;
        let has_known_file = self.precedents.has_known_file;
        self.pointing = Pointing { key: identity.keys[0], has_path, has_known_file, is_done: false };
        Ok(identity)
    }

    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<KeptFormats> {
        self.follower = Follower::default();
        let mut pass = Pass {
            input: Arc::clone(&self.input),
            plan: context.table.0.compiled.plan_for(&context.options)?,
            encoder: GroupEncoder::new(&context.table, &context.options),
            signals: self.followed.is_some().then(|| Arc::clone(&self.follower.0)),
            home: self.home.clone(),
            has_ids: context.table.job().id.is_some(),
            must_commit: self.has_adopted || self.precedents.lacks_pointer,
            precedents: std::mem::take(&mut self.precedents),
            stored: Position::decode(context, position)?,
            progress: Progress::default(),
        };
        let formats = pass.formats().clone();
        let total_bytes = self.followed.is_none().then_some(self.input.look.length);
        self.pass = Some(ReaderThread::spawn(total_bytes, move || pass.next())?);
        Ok(formats)
    }

    async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        // The batch before has been committed, or this would not be called.
        let committed_bytes = &self.input.state.committed_bytes;
        committed_bytes.fetch_max(self.batched_bytes, SeqCst);
        if let Some(pass) = &mut self.pass {
            // The thread has sent all that comes before this offset, so a pass that is then idle has handed it over.
            let last_end = self.follower.0.last_end.load(SeqCst);
            let mut next = pass.next(context).await?;
            match &mut next {
                Next::Batch(batch) => {
                    self.batched_bytes = batch.progress.map_or(0, |progress| progress.read);
                    self.add_metadata(context, batch)?;
                }
                Next::Idle => self.batched_bytes = last_end,
                Next::End => self.pass = None,
                Next::Pending | Next::Replaced => {}
            }
            if self.pass.is_some() {
                return Ok(next);
            }
        }
        match &self.followed {
            Some(file) => self.after_pass(file).await,
            None => Ok(Next::End),
        }
    }
}
