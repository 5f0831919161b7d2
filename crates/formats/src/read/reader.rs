//! Reads the inputs one after another, as chunks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use encoding_rs::{Encoding, UTF_8};
use retide_core::internal::Tuning;

use super::chunker::Chunker;
use super::data::{self, Opened};
use super::indirect::{Indirect, Partition};
use super::sniff::{Sniffed, Sniffer};
use super::{Block, Body, Chunk, Claim, Data, Dialect, Format, Input, Wanted, debezium, json_full, legacy};
use crate::Error;
use crate::text::quoted;

/// How to read.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// The format, instead of detecting it.
    pub format: Option<Format>,
    /// The separator of CSV, instead of detecting it.
    pub separator: Option<u8>,
    /// About how large a chunk is. No result depends on it.
    pub chunk_bytes: usize,
    /// The encoding of text that has no byte order mark.
    pub encoding: Option<&'static Encoding>,
    /// The dotted path of the list that holds the records in each JSON document.
    pub records: Option<String>,
    /// The sheet of a workbook, instead of the one that has the wanted fields.
    pub sheet: Option<String>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        let chunk_bytes = Tuning::DEFAULT.chunk_bytes;
        Self { format: None, separator: None, chunk_bytes, encoding: None, records: None, sheet: None }
    }
}

/// The encoding that a label of the WHATWG Encoding Standard names.
pub fn encoding_named(label: &str) -> Result<&'static Encoding, Error> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        let remedy = "use a label such as utf-8, windows-1251, shift_jis or gbk";
        Error::new("usage", format!("{} is not an encoding; {remedy}", quoted(label)))
    })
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
    #[cfg(feature = "parquet")]
    duration_units: super::durations::DurationUnits,
    /// How much of the inputs has been read, before decompression.
    pub bytes_read: Arc<AtomicU64>,
}

impl Reader {
    /// A reader that has opened nothing yet.
    pub fn new(sources: Vec<Data>, wanted: Wanted, options: ReadOptions) -> Self {
        Self {
            waiting: sources.into(),
            opened: 0,
            current: None,
            wanted,
            options,
            #[cfg(feature = "parquet")]
            duration_units: Default::default(),
            bytes_read: Arc::default(),
        }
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

    fn open(&mut self, data: Data) -> Result<Option<(Arc<Input>, Open)>, Error> {
        let name = data.name();
        // A followed file is a stream with the name of its path.
        let has_path = matches!(data, Data::Path(_) | Data::Stream(..));
        let partitions = if has_path { Partition::all_above(name.as_ref()) } else { Vec::new() };
        self.wanted.in_folder_names = Partition::slots(&partitions, &self.wanted);

        let Some((sniffed, open)) = self.start(&name, data)? else { return Ok(None) };
        let indirect = Indirect::new(&self.wanted, &sniffed, &partitions);
        let Sniffed { format, dialect, fields, lines_skipped, warnings, likely_records } = sniffed;
        #[cfg(feature = "parquet")]
        let warnings = match &dialect {
            Dialect::Columns(columns) => self.duration_units.check(&name, columns, &self.wanted)?,
            _ => warnings,
        };
        let index = self.opened;
        let input = Input {
            name,
            index,
            format,
            fields,
            lines_skipped,
            warnings,
            likely_records,
            dialect,
            partitions,
            indirect,
        };
        Ok(Some((Arc::new(input), open)))
    }

    /// Reads as much of an input as tells its format and its fields. `None` if there is nothing in it.
    fn start(&self, name: &str, data: Data) -> Result<Option<(Sniffed, Open)>, Error> {
        let Self { wanted, options, .. } = self;
        #[cfg(feature = "parquet")]
        let file = data.file().map(ToOwned::to_owned);
        #[cfg(feature = "parquet")]
        let as_columns = |(sniffed, slicer)| Some((sniffed, Open::Columns(slicer)));
        let other_format = |format| {
            Err(Error::reading(name, format!("it is not {format}; leave --input-format out to have it detected")))
        };
        match data::open(data, options.encoding, &self.bytes_read).map_err(|error| Error::reading(name, error))? {
            Opened::Text(_) if options.format == Some(Format::Parquet) => other_format("Parquet"),
            Opened::Text(_) if options.format == Some(Format::Xlsx) => other_format("a workbook"),
            Opened::Text(text) => {
                let mut chunker = Chunker::new(text, options.chunk_bytes);
                if options.encoding.is_some_and(|encoding| encoding != UTF_8) {
                    chunker.encoding = legacy::Encoding::Given;
                }
                let sniffed = Sniffer { chunker: &mut chunker, name, wanted, options }.sniff(options.format)?;
                Ok(sniffed.map(|sniffed| (sniffed, Open::Text(chunker))))
            }
            #[cfg(feature = "xlsx")]
            Opened::Zip(stream) => {
                let sheet = super::workbook::open(name, stream, options.sheet.as_deref(), wanted)?;
                let lines = |rows| Chunker::new(data::Text::Stream(Box::new(rows)), options.chunk_bytes);
                Ok(sheet.map(|(sniffed, rows)| (sniffed, Open::Text(lines(rows)))))
            }
            #[cfg(not(feature = "xlsx"))]
            Opened::Zip(stream) => {
                drop(stream);
                Err(Error::reading(name, "it is a zip archive or a workbook; unpack it, or save the sheet as CSV"))
            }
            #[cfg(feature = "parquet")]
            Opened::Parquet(stream) => {
                super::parquet::open(name, file, stream, wanted, options.chunk_bytes).map(as_columns)
            }
            #[cfg(feature = "parquet")]
            Opened::Batches(batches) => super::columns::open(batches, wanted, options.chunk_bytes).map(as_columns),
            #[cfg(feature = "parquet")]
            Opened::Frame(frame) => frame.open(name, wanted, options.chunk_bytes).map(as_columns),
            #[cfg(not(feature = "parquet"))]
            Opened::Parquet(stream) => {
                drop(stream);
                Err(Error::reading(name, "this build lacks the parquet feature"))
            }
        }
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
        let is_debezium = self.input.format == Format::Debezium;
        for record in records.iter().filter(|record| !(is_debezium && debezium::is_notice(record))) {
            json_full::field_names(record, &mut names);
        }
        if is_debezium {
            names = debezium::column_names(&names);
        }
        for partition in self.input.partitions.iter().rev() {
            if !names.contains(&partition.name) {
                names.push(partition.name.clone());
            }
        }
        names
    }
}
