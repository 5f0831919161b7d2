//! The records of a commit, as they were written.
//!
//! A record's address is its version, its group and its index. A commit's groups are numbered from 0: first those of
//! its parts, and then those of the transactions that it refused. Within a group, a record's index is its position
//! among the parsed records. The records that could not be read are numbered after those.

use retide_core::internal::Batch;
use retide_formats::internal::ColumnFormats;
use retide_pipeline::InputFormat;

use crate::format::v2::{Origin, RecordGroup, Syntax};
use crate::format::{GroupTexts, RecordText};
use crate::{Error, InputOptions, Result, Table};

/// Consecutive records of one input, with what is needed to parse them again.
#[derive(Debug)]
pub struct StoredGroup {
    /// The name of the file, stream or post.
    pub input: String,
    /// Whether `retract` made it. Each record's text is then only the id that it retracts, and is in no input format.
    pub is_retraction: bool,
    /// How to read the records. Rows of Parquet and Arrow have become NDJSON.
    pub options: InputOptions,
    /// The names of the columns of CSV. It is empty for other formats.
    pub header: Vec<String>,
    /// How the job's columns were found to be written, such as whether dates start with the day.
    pub formats: ColumnFormats,
    /// The records, in the order of the input.
    pub records: Vec<StoredRecord>,
}

/// One record.
#[derive(Debug)]
pub struct StoredRecord {
    /// Its index in the group.
    pub index: usize,
    /// Its line in the input.
    pub line: u64,
    /// Its text, with no line break after it.
    pub text: Vec<u8>,
}

impl StoredGroup {
    fn of(origin: Origin, records: Vec<StoredRecord>) -> Option<Self> {
        let mut options = InputOptions::from_json(&origin.options)?;
        // The records are stored one by one, and as UTF-8. `None` would leave the job's own flags in force.
        options.encoding = Some("utf-8".into());
        options.records = Some(String::new());
        options.sheet = None;
        let formats = origin.formats();
        let mut names = Vec::new();
        let is_retraction = matches!(origin.syntax, Syntax::Retractions);
        options.input_format = Some(match origin.syntax {
            Syntax::Csv { separator, header } => {
                options.separator = Some(if separator == b'\t' { "tab".into() } else { char::from(separator).into() });
                names = header;
                InputFormat::Csv
            }
            Syntax::Ndjson | Syntax::Columns | Syntax::Retractions => InputFormat::Ndjson,
            Syntax::Json => InputFormat::Json,
            Syntax::Debezium => InputFormat::Debezium,
            Syntax::AccessLog => InputFormat::AccessLog,
        });
        Some(Self { input: origin.input, is_retraction, options, header: names, formats, records })
    }
}

impl Table {
    /// The groups of a version, in the order of their numbers.
    #[doc(hidden)]
    pub async fn stored_groups(&self, version: u64) -> Result<Vec<StoredGroup>> {
        let last = self.version().await?;
        if version == 0 || version > last {
            return Err(self.no_version(version, last));
        }
        let commit = self.whole_commit(self.entry_at(version).await?).await?;
        let mut groups = Vec::new();
        for group in commit.all_groups() {
            if group.texts.is_none() {
                let cause = format!("table {:?} stores only the fields that it uses", self.name());
                return Err(Error::new("not-kept", format!("{cause}; ingest into a table with --store-fields all")));
            }
            groups.push(self.unpack_group(group).ok_or_else(|| self.malformed(version))?);
        }
        Ok(groups)
    }

    /// `None` if the group is malformed.
    fn unpack_group(&self, group: &RecordGroup) -> Option<StoredGroup> {
        let mut batch = Batch::new(&self.0.compiled.plan.layout);
        group.decode_into(&mut batch)?;
        let GroupTexts { origin, parsed, unreadable } = GroupTexts::unpack(group.texts.as_ref()?, &batch)?;
        let mut records = Vec::new();
        for (index, RecordText { line, bytes }) in parsed.into_iter().chain(unreadable).enumerate() {
            // A rename has no text, and neither has an erased record. An unreadable record is listed even so.
            if !bytes.is_empty() || index >= batch.len() {
                records.push(StoredRecord { index, line, text: bytes });
            }
        }
        records.sort_by_key(|record| record.line);
        StoredGroup::of(origin, records)
    }
}
