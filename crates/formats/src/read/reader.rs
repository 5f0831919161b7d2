//! Reads the inputs one after another, as chunks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::chunker::Chunker;
use super::data::{self, Opened};
use super::sniff::{Sniffed, Sniffer};
use super::{Block, Body, Chunk, Claim, Data, Dialect, Format, Input, Wanted, debezium, json_full};
use crate::Error;

/// How to read.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// The format, instead of detecting it.
    pub format: Option<Format>,
    /// The separator of CSV, instead of detecting it.
    pub separator: Option<u8>,
    /// About how large a chunk is. No result depends on it.
    pub chunk_bytes: usize,
}

enum Open {
    Text(Chunker),
    #[cfg(feature = "parquet")]
    Columns(super::columns::Slicer),
}

/// Cuts inputs into chunks.
pub struct Reader {
    waiting: VecDeque<Data>,
    opened: usize,
    current: Option<(Arc<Input>, Open)>,
    wanted: Wanted,
    options: ReadOptions,
    /// How much of the inputs has been read, before decompression.
    pub bytes_read: Arc<AtomicU64>,
}

impl Reader {
    /// A reader that has opened nothing yet.
    pub fn new(sources: Vec<Data>, wanted: Wanted, options: ReadOptions) -> Self {
        Self { waiting: sources.into(), opened: 0, current: None, wanted, options, bytes_read: Arc::default() }
    }

    /// What the call of [`Self::next`] after `ahead` others is likely to read, if any thread can fetch that.
    pub fn claim(&self, ahead: u64) -> Option<Claim> {
        if let Some((_, Open::Text(chunker))) = &self.current { chunker.claim(ahead) } else { None }
    }

    /// The next chunk, in `block` if that is of use. Every input with a header gives at least one.
    pub fn next(&mut self, block: impl Into<Block>) -> Result<Option<Chunk>, Error> {
        let (mut block, mut is_new) = (block.into(), false);
        loop {
            if let Some((input, open)) = &mut self.current {
                let chunk = match open {
                    Open::Text(chunker) => chunker.next(input, std::mem::take(&mut block)),
                    #[cfg(feature = "parquet")]
                    Open::Columns(batches) => batches.next(input, &self.bytes_read),
                };
                let empty = || Chunk::of(input, Body::Lines);
                match chunk.map_err(|error| Error::reading(&input.name, error))?.or_else(|| is_new.then(empty)) {
                    Some(chunk) => return Ok(Some(chunk)),
                    None => self.current = None,
                }
            }
            let Some(data) = self.waiting.pop_front() else { return Ok(None) };
            self.current = self.open(data)?;
            self.opened += 1;
            is_new = true;
        }
    }

    fn open(&self, data: Data) -> Result<Option<(Arc<Input>, Open)>, Error> {
        let (name, file) = (data.name(), data.file().map(ToOwned::to_owned));
        let (sniffed, open) = match data::open(data, &self.bytes_read).map_err(|error| Error::reading(&name, error))? {
            Opened::Text(_) if self.options.format == Some(Format::Parquet) => {
                return Err(Error::reading(&name, "it is not Parquet; leave --input-format out to have it detected"));
            }
            Opened::Text(stream) => {
                let mut chunker = Chunker::new(stream, self.options.chunk_bytes);
                let mut sniffer = Sniffer {
                    chunker: &mut chunker,
                    name: &name,
                    wanted: &self.wanted,
                    separator: self.options.separator,
                };
                let Some(sniffed) = sniffer.sniff(self.options.format)? else { return Ok(None) };
                (sniffed, Open::Text(chunker))
            }
            #[cfg(feature = "parquet")]
            Opened::Parquet(stream) => {
                let (sniffed, batches) =
                    super::parquet::open(&name, file, stream, &self.wanted, self.options.chunk_bytes)?;
                (sniffed, Open::Columns(batches))
            }
            #[cfg(feature = "parquet")]
            Opened::Batches(batches) => {
                let (sniffed, batches) = super::columns::open(batches, &self.wanted, self.options.chunk_bytes)?;
                (sniffed, Open::Columns(batches))
            }
            #[cfg(feature = "parquet")]
            Opened::Frame(frame) => {
                let (sniffed, batches) = frame.open(&name, &self.wanted, self.options.chunk_bytes)?;
                (sniffed, Open::Columns(batches))
            }
            #[cfg(not(feature = "parquet"))]
            Opened::Parquet(stream) => {
                drop((file, stream));
                return Err(Error::reading(&name, "this build lacks the parquet feature"));
            }
        };
        let Sniffed { format, dialect, fields, lines_skipped } = sniffed;
        Ok(Some((Arc::new(Input { name, index: self.opened, format, fields, lines_skipped, dialect }), open)))
    }
}

impl Chunk {
    /// The input's fields. Where each record has its own, also those of up to `budget` lines, which it reduces.
    pub fn field_names(&self, budget: &mut usize) -> Vec<String> {
        let (bytes, mut names) = (self.bytes(), self.input.fields.clone());
        let records: Vec<&[u8]> = match (&self.input.dialect, &self.body) {
            (Dialect::Json(_) | Dialect::Debezium(_), Body::Lines) => {
                bytes.split_inclusive(|byte| *byte == b'\n').take(*budget).collect()
            }
            (_, Body::Elements(elements)) => {
                elements.iter().take(*budget).map(|element| &bytes[element.clone()]).collect()
            }
            _ => Vec::new(),
        };
        *budget -= records.len();
        records.iter().for_each(|record| json_full::field_names(record, &mut names));
        if self.input.format == Format::Debezium { debezium::column_names(&names) } else { names }
    }
}
