//! A file as a source.
//!
//! A file is known by its first record, together with its path or its inode. So it is still known after it has grown
//! or been renamed. To go on in it, the records that the table has had are parsed again, and checked against the digest
//! in its position.

use std::fs::Metadata as FileMetadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use retide_formats::internal::Data;
use retide_pipeline::internal::{Plan, RecordReader};
use xxhash_rust::xxh3::xxh3_128;

use super::background::{Background, ReadChunk};
use super::file_position::{self, Comparison};
use super::followed_file::{FollowedFile, Follower, Signals, inode};
use super::{Context, Identity, Next, Source};
use crate::Result;
use crate::commit::Metadata;
use crate::format::envelope;
use crate::format::v1::FilePosition;
use crate::writer::{RecordSlice, RunEncoder};

pub(crate) struct FileSource {
    path: PathBuf,
    /// How the file looked when it was last identified. A followed file is read again only once that changes.
    last_look: Option<Look>,
    /// The pass that is under way, and what keeps it waiting at the end of a followed file.
    pass: Option<Background>,
    follower: Option<Follower>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Look {
    inode: Option<[u64; 2]>,
    length: u64,
    modified: Option<SystemTime>,
}

impl Look {
    fn of(metadata: &FileMetadata) -> Self {
        Self { inode: inode(metadata), length: metadata.len(), modified: metadata.modified().ok() }
    }
}

pub(crate) fn unreadable(path: &Path, error: std::io::Error) -> crate::Error {
    retide_formats::Error::reading(&path.display().to_string(), error).into()
}

impl FileSource {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last_look: None, pass: None, follower: None }
    }

    /// The identity of the file as it is now. `None` if it has no record yet.
    fn identity(&self, context: &Context<'_>, look: Look) -> Result<Option<Identity>> {
        let mut reader = context.reader(Data::Path(self.path.clone()))?;
        let first = loop {
            let Some(chunk) = reader.next_chunk()? else { return Ok(None) };
            if let Some(first) = file_position::first_record(RecordSlice::new(chunk)) {
                break first;
            }
        };
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let path = path.as_os_str().as_encoded_bytes();
        let key = |parts: &[&[u8]]| xxh3_128(&parts.join(&0)).to_le_bytes();
        let mut keys = vec![key(&[b"path", path, &first.text])];
        if let Some(inode) = look.inode {
            keys.push(key(&[b"node", &envelope::encode(&inode), &first.text]));
        }
        // A first record with no line break may still grow, and the file would then have other keys. So its position
        // is also stored under the path alone.
        let by_path_alone = key(&[b"open", path]);
        if first.is_unterminated {
            keys.push(by_path_alone);
        }
        Ok(Some(Identity { keys, fallback: Some(by_path_alone), is_new: false }))
    }
}

impl Source for FileSource {
    fn identify(&mut self, context: &Context<'_>) -> Result<Option<Identity>> {
        let look = match self.path.metadata() {
            Ok(metadata) => Look::of(&metadata),
            Err(error) if context.follows => {
                tracing::debug!(path = %self.path.display(), %error, "a followed file is missing, as during a rotation");
                self.last_look = None;
                return Ok(None);
            }
            Err(error) => return Err(unreadable(&self.path, error)),
        };
        if self.last_look == Some(look) {
            return Ok(None);
        }
        self.last_look = Some(look);
        let follower = context.follows.then(|| Follower::new(context.catching_up.token()));
        let identity = crate::busy(true, || self.identity(context, look))?;
        self.follower = follower.filter(|_| identity.is_some());
        Ok(identity)
    }

    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<()> {
        let mut pass = Pass {
            plan: context.table.0.compiled.plan_for(&context.options)?,
            encoder: RunEncoder::new(&context.table, &context.options),
            path: self.path.clone(),
            signals: self.follower.as_ref().map(Follower::signals),
            reader: None,
            stored: context.decode_position(position)?,
            position: FilePosition::default(),
            has_ended: false,
        };
        let total_bytes = if context.follows { None } else { self.last_look.map(|look| look.length) };
        self.pass = Some(Background::spawn(total_bytes, move || pass.next())?);
        Ok(())
    }

    async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        let Some(pass) = &mut self.pass else { return Ok(Next::Replaced) };
        match pass.next(context).await? {
            // A followed file ends only when it has been overwritten or rotated.
            Next::End if context.follows => {
                self.pass = None;
                self.follower = None;
                Ok(Next::Replaced)
            }
            next => Ok(next),
        }
    }
}

/// One pass over a file, on a thread of its own.
struct Pass {
    plan: Arc<Plan>,
    encoder: RunEncoder,
    path: PathBuf,
    /// `None` unless the file is followed.
    signals: Option<Arc<Signals>>,
    /// `None` before the first read, and when the pass starts again.
    reader: Option<RecordReader>,
    /// How far the table has had the file.
    stored: FilePosition,
    /// How far this pass has come.
    position: FilePosition,
    has_ended: bool,
}

impl Pass {
    fn open(&self) -> Result<RecordReader> {
        let file = Data::Path(self.path.clone());
        let Some(signals) = &self.signals else { return Ok(RecordReader::new(Arc::clone(&self.plan), file)) };
        let followed = FollowedFile::open(self.path.clone(), Arc::clone(signals))
            .map_err(|error| unreadable(&self.path, error))?;
        let stream = Data::Stream(file.name(), Box::new(followed));
        Ok(RecordReader::new(Arc::clone(&self.plan), stream).looking_ahead_in(Some(file)))
    }

    /// The next chunk that has anything new.
    fn next(&mut self) -> Result<Option<ReadChunk>> {
        let mut lost = Vec::new();
        let mut warnings = Vec::new();
        while !self.has_ended {
            let has_caught_up = self.position.records >= self.stored.records;
            if let Some(signals) = &self.signals {
                signals.set_waits_at_end(has_caught_up);
            }
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None => self.open()?,
            };
            let mut slice = reader.next_chunk()?.map(RecordSlice::new);
            let comparison = match &mut slice {
                Some(slice) => self.position.skip_to(&self.stored, slice),
                None if has_caught_up => Comparison::Same,
                None => Comparison::Differs,
            };
            if comparison == Comparison::Differs {
                let path = self.path.display();
                warnings.push(format!("{path} is not as it was when it was last read, so all of it is new"));
                self.stored = FilePosition::default();
                self.position = FilePosition::default();
                continue;
            }
            if let Some(slice) = &mut slice {
                if let Comparison::LastLineGrew(place) = comparison {
                    let cause = "this line was taken while it was still being written; send its correction";
                    lost.push(slice.reject_at(place, "cut-short", cause));
                }
                warnings.extend(self.hold_back_unterminated(slice));
                self.position.move_past(slice);
            }

            // The warnings about records that the table has had were given then.
            let is_all_old = slice.as_ref().is_some_and(|slice| slice.len() == 0);
            let reader_warnings = reader.take_warnings();
            if !is_all_old && self.position != self.stored {
                warnings.extend(reader_warnings);
            }
            let bytes_read = reader.bytes_read();
            self.reader = Some(reader);
            self.has_ended = slice.is_none();
            if !is_all_old || !lost.is_empty() || !warnings.is_empty() {
                let position = envelope::encode(&self.position);
                return Ok(Some(ReadChunk {
                    slice: slice.map(|slice| self.encoder.encode(slice)),
                    lost,
                    position,
                    warnings,
                    bytes_read,
                }));
            }
        }
        Ok(None)
    }

    /// Leaves a last line with no line break out of `slice`, if it may be unfinished. It may return a warning.
    fn hold_back_unterminated(&self, slice: &mut RecordSlice) -> Option<String> {
        let is_complete = self.signals.as_ref().is_none_or(|signals| signals.was_rotated());
        let place = file_position::hold_back_unterminated(slice, is_complete)?;
        let cause = "the last line has no line break and cannot be read, so it is left for the next ingest";
        is_complete.then(|| slice.reject_at(place, "unfinished", cause).to_string())
    }
}
