//! A source that can be read only once: a pipe, or a frame.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use retide_formats::internal::Data;
use xxhash_rust::xxh3::xxh3_128;

use super::background::{ReadChunk, ReaderThread};
use super::{Context, Identity, Next, Source, Start};
use crate::Result;
use crate::commit::Metadata;
use crate::format::v2::positions::KeptFormats;
use crate::writer::{GroupEncoder, RecordSlice};

pub(crate) struct PipeSource(ReaderThread);

impl PipeSource {
    /// Starts to read at once, since there is no position to go on from.
    pub fn new(context: &Context<'_>, data: Data) -> Result<Self> {
        let mut reader = context.reader(data)?.looking_ahead_in(None);
        let encoder = GroupEncoder::new(&context.table, &context.options);
        let mut chunks = 0_u64;
        let mut has_ended = false;
        let read = move || {
            if has_ended {
                return Ok(None);
            }
            let slice = reader.next_chunk()?.map(|chunk| encoder.encode(RecordSlice::new(chunk)));
            has_ended = slice.is_none();
            chunks += 1;
            Ok(Some(ReadChunk {
                slices: slice.into_iter().collect(),
                lost: Vec::new(),
                position: chunks.to_le_bytes().into(),
                must_commit: false,
                warnings: reader.take_warnings(),
                bytes_read: reader.bytes_read(),
            }))
        };
        ReaderThread::spawn(None, read).map(Self)
    }
}

impl Source for PipeSource {
    /// An ingest that follows tries a commit again after an outage. To learn whether the first try landed, it stores
    /// the number of chunks so far, under a key that no other ingest will use.
    async fn identify(&mut self, context: &Context<'_>) -> Result<Identity> {
        let mut identity = Identity { start: Some(Start::default()), ..Identity::default() };
        if context.follows {
            identity.keys.push(xxh3_128(&crate::random().to_le_bytes()).to_le_bytes());
        }
        Ok(identity)
    }

    fn seek(&mut self, _: &Context<'_>, position: Option<&Metadata>) -> Result<KeptFormats> {
        debug_assert!(position.is_none(), "a pipe's key is new");
        Ok(KeptFormats::default())
    }

    async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        self.0.next(context).await
    }
}

/// A named pipe. Opening one waits for its writer, so that is left to the thread that reads it.
pub(crate) struct NamedPipe {
    path: PathBuf,
    file: Option<File>,
}

impl NamedPipe {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }
}

impl Read for NamedPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file.read(buffer),
            None => self.file.insert(File::open(&self.path)?).read(buffer),
        }
    }
}
