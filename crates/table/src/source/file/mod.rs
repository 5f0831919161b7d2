//! One file as a source. `ingest/rotation.rs` decides which files a path stands for, and in what order.

mod identity;
mod open_file;
mod pass;
mod position;
mod rotated;
mod tail;
mod watcher;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

pub(crate) use identity::last_file_at;
use identity::{Precedents, Recognition};
pub(crate) use open_file::{Look, OpenFile};
use pass::{Pass, Progress};
pub(crate) use position::FirstRecord;
use position::Position;
use retide_formats::internal::Data;
use retide_pipeline::internal::{Plan, RecordReader};
pub(crate) use rotated::{Kinship, Neighbour, neighbours};
use tail::{Follower, Signals, Tail};
pub(crate) use watcher::Watcher;

use super::background::Background;
use super::{Context, Identity, Next, POLL, Source};
use crate::commit::Metadata;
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
    /// It was found beside that path. It `is_missing` if it starts as a file did that was not read to its end, and it
    /// `may_be_new` if it was rotated since the path was last read. Any other is read only if the table knows it.
    Rotated { may_be_new: bool, is_missing: bool },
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
    /// Whether it was found to be a copy of a file that had the path.
    pub is_recognised: AtomicBool,
    /// Whether that is the last file there that started with the same record.
    pub is_last_at_home: AtomicBool,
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
        let mut reader = context.reader(data)?.looking_ahead_in(None);
        while let Some(chunk) = reader.next_chunk()? {
            if let Some(first) = position::first_record(&chunk) {
                return Ok(Some(first));
            }
        }
        Ok(None)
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

pub(crate) struct FileSource {
    input: Arc<FileInput>,
    /// The file, if it is followed.
    followed: Option<Arc<OpenFile>>,
    /// What `identify` found, for `seek`.
    has_adopted: bool,
    has_nothing_new: bool,
    precedents: Precedents,
    /// The pass that is under way, and what keeps it waiting at the end of a followed file.
    pass: Option<Background>,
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
            has_nothing_new: false,
            precedents: Precedents::default(),
            pass: None,
            follower: Follower::default(),
            batched_bytes: 0,
        }
    }

    fn length(&self, file: &OpenFile) -> Result<u64> {
        Ok(file.look().map_err(|error| unreadable(&self.input.path, error))?.length)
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
        let Recognition { identity, has_adopted, has_nothing_new } = self.input.recognise(context).await?;
        self.has_adopted = has_adopted;
        self.has_nothing_new = has_nothing_new;
        self.precedents = self.input.precedents(context).await?;
        Ok(identity)
    }

    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<KeptFormats> {
        self.follower = Follower::default();
        let mut pass = Pass {
            input: Arc::clone(&self.input),
            plan: context.table.0.compiled.plan_for(&context.options)?,
            encoder: GroupEncoder::new(&context.table, &context.options),
            signals: self.followed.is_some().then(|| Arc::clone(&self.follower.0)),
            has_adopted: self.has_adopted,
            precedents: std::mem::take(&mut self.precedents),
            stored: Position::decode(context, position)?,
            progress: Progress::default(),
        };
        let formats = pass.formats().clone();
        if self.has_nothing_new {
            self.input.state.is_compared.store(true, SeqCst);
        } else {
            let total_bytes = self.followed.is_none().then_some(self.input.look.length);
            self.pass = Some(Background::spawn(total_bytes, move || pass.next())?);
        }
        Ok(formats)
    }

    async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        // The batch before has been committed, or this would not be called.
        let committed_bytes = &self.input.state.committed_bytes;
        committed_bytes.fetch_max(self.batched_bytes, SeqCst);
        if let Some(pass) = &mut self.pass {
            // The thread has sent all that comes before this offset, so a pass that is then idle has handed it over.
            let last_end = self.follower.0.last_end.load(SeqCst);
            let next = pass.next(context).await?;
            match &next {
                Next::Batch(batch) => self.batched_bytes = batch.progress.map_or(0, |progress| progress.read),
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
