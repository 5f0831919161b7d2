//! `retide inspect`: what is in a file, and a command to start from.

mod advice;
mod survey;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use retide_core::Zone;
use retide_formats::internal::{
    Data, Format, Input, MissingWords, Reader, TimeFormat, TimeFormatter, Wanted, align, files_in, missing_field,
    printable, quoted, scan,
};
use survey::{Field, MAX_DISTINCT, Survey, Times};

use crate::plan::{read_options, time_reader};
use crate::{Error, InputFormat, Job, duration};

/// Fields past this many are not surveyed.
const MAX_FIELDS: usize = 200;

/// Describes a file for people: its fields and their types, its time span, how far out of order it
/// is, and a `window` command to start from. The wording is not stable.
#[derive(Clone, Debug)]
pub struct Inspect {
    path: PathBuf,
    /// Only its flags for reading input are set.
    input: Job,
    time: Option<String>,
}

/// What an inspection reads, as often as it needs to.
#[derive(Clone, Copy)]
enum Source<'a> {
    Path(&'a Path),
    Bytes(&'a str, &'a Arc<[u8]>),
}

/// What an inspection found.
#[derive(serde::Serialize)]
pub struct Findings {
    /// The format and the number of records, and then anything unusual.
    pub remarks: Vec<String>,
    /// The fields, in order.
    pub fields: Vec<FieldSummary>,
    /// The span and the disorder of the time field, or what is wrong with it.
    pub time_remarks: Vec<String>,
    /// The flags of `retide window` to start from. There are none if no field looks like a time.
    pub flags: Vec<(&'static str, String)>,
}

/// What an inspection found of one field.
#[derive(serde::Serialize)]
pub struct FieldSummary {
    /// Its name.
    pub name: String,
    /// Its type, in words.
    pub kind: String,
    /// How many records have no value for it.
    pub missing: u64,
    /// How many different values it has. A `+` follows the number if there are too many to count.
    pub distinct: String,
    /// Its first few different values.
    pub samples: Vec<String>,
}

/// Inspects a file that is in memory, with a job's flags for reading input and its `time` if it has one.
/// `None` if the file is empty.
pub fn inspect_bytes(name: &str, bytes: &Arc<[u8]>, input: &Job) -> Result<Option<Findings>, Error> {
    let time = Some(input.time.clone()).filter(|time| !time.is_empty());
    Inspect { path: name.into(), input: input.clone(), time }.find(Source::Bytes(name, bytes), name)
}

impl Inspect {
    /// An inspection of the file or folder at `path`. The path `-` is standard input.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), input: Job::default(), time: None }
    }

    /// Reads the file in this format, instead of detecting it.
    #[must_use]
    pub fn input_format(mut self, format: InputFormat) -> Self {
        self.input.input_format = Some(format);
        self
    }

    /// Reads times that name no zone in this one, instead of UTC.
    #[must_use]
    pub fn input_timezone(mut self, zone: impl Into<String>) -> Self {
        self.input.input_timezone = Some(zone.into());
        self
    }

    /// Decodes text from the encoding of this label, such as `shift_jis`.
    #[must_use]
    pub fn encoding(mut self, label: impl Into<String>) -> Self {
        self.input.encoding = Some(label.into());
        self
    }

    /// Adds a word that means no value.
    #[must_use]
    pub fn missing(mut self, word: impl Into<String>) -> Self {
        self.input.missing.push(word.into());
        self
    }

    /// Reads the records from the list at this dotted path in each JSON document.
    #[must_use]
    pub fn records(mut self, path: impl Into<String>) -> Self {
        self.input.records = Some(path.into());
        self
    }

    /// Reads this sheet of a workbook, instead of the one with the most columns.
    #[must_use]
    pub fn sheet(mut self, name: impl Into<String>) -> Self {
        self.input.sheet = Some(name.into());
        self
    }

    /// Takes this field as the time, instead of guessing.
    #[must_use]
    pub fn time(mut self, field: impl Into<String>) -> Self {
        self.time = Some(field.into());
        self
    }

    /// Reads the whole file, and gives the description.
    pub fn execute(&self) -> Result<String, Error> {
        let name = self.path.display().to_string();
        if (self.path.is_file() || self.path.is_dir()) && name != "-" {
            return self.describe(&self.path, &name);
        }
        // It takes more than one pass, so a pipe is saved first.
        let spooled = tempfile::NamedTempFile::new().and_then(|mut spool| {
            let mut pipe: Box<dyn io::Read> =
                if name == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(&self.path)?) };
            io::copy(&mut pipe, &mut spool).map(|_| spool)
        });
        self.describe(spooled.map_err(|error| Error::reading(&name, error))?.path(), &name)
    }

    fn reader(&self, source: Source<'_>, names: &[String]) -> Result<Reader, Error> {
        let wanted = Wanted { names: names.into(), ..Wanted::default() };
        let inputs = match source {
            Source::Path(path) => files_in(path)?.into_iter().map(Data::Path).collect(),
            Source::Bytes(name, bytes) => vec![Data::Bytes(name.into(), Arc::clone(bytes))],
        };
        Ok(Reader::new(inputs, wanted, read_options(&self.input)?))
    }

    /// The survey, and its first fault with that fault's line.
    fn survey(
        &self,
        source: Source<'_>,
        names: &[String],
        formats: &[Option<TimeFormat>],
    ) -> Result<(Survey, Option<String>), Error> {
        let field = |(name, format): (&String, _)| Field {
            name: name.clone(),
            times: Times::in_format(format),
            ..Field::default()
        };
        let fields = names.iter().zip(formats.iter().copied()).map(field).collect();
        let times = time_reader(&self.input, &Zone::utc())?;
        let mut survey = Survey::new(fields, self.time.as_deref(), times, MissingWords::new(&self.input.missing));
        let (mut reader, wanted) = (self.reader(source, names)?, Wanted { names: names.into(), ..Wanted::default() });
        let (mut lines, mut first_fault, mut buffer) = (0, None, Vec::new());
        let mut input = 0;
        let is_folder = matches!(source, Source::Path(path) if path.is_dir());
        while let Some(chunk) = reader.next(buffer)? {
            if chunk.input.index != input {
                input = chunk.input.index;
                lines = 0;
            }
            let file = if is_folder { format!("{} ", chunk.input.name) } else { String::new() };
            let before = lines + chunk.input.lines_skipped + 1;
            lines += u64::from(scan(&chunk, &wanted, &mut survey));
            let fault = survey
                .first_fault
                .take()
                .map(|(line, fault)| format!("{file}line {}: {}", before + u64::from(line), fault.message));
            first_fault = first_fault.or(fault);
            buffer = chunk.into_buffer();
        }
        Ok((survey, first_fault))
    }

    fn describe(&self, path: &Path, name: &str) -> Result<String, Error> {
        let Some(Findings { remarks, fields, time_remarks: mut foot, flags }) = self.find(Source::Path(path), name)?
        else {
            return Ok(format!("{}: empty\n", printable(name)));
        };
        let mut table = vec![["field", "type", "missing", "distinct", "example"].map(String::from).to_vec()];
        for field in fields {
            let example = field.samples.first().map(|value| value.chars().take(40).collect()).unwrap_or_default();
            table.push(vec![field.name, field.kind, field.missing.to_string(), field.distinct, example]);
        }
        if flags.is_empty() {
            foot.push("No field looks like a time. Name one with --time, or give window a --time-format.".into());
        } else {
            foot.extend([String::new(), "Start from:".into(), format!("  {}", advice::command(name, &flags))]);
        }
        let text =
            |lines: Vec<String>| lines.iter().map(|line| printable(line).into_owned() + "\n").collect::<String>();
        Ok([text(remarks), align(&table, &mut Vec::new(), |column| matches!(column, 2 | 3)), text(foot)].join("\n"))
    }

    fn find(&self, source: Source<'_>, name: &str) -> Result<Option<Findings>, Error> {
        let Some(first) = self.reader(source, &[])?.next(Vec::new())? else { return Ok(None) };
        if let Some(sheet) = first.input.sheet().filter(|_| self.input.sheet.is_none()) {
            return self.clone().sheet(sheet).find(source, name);
        }
        let mut found = Wanted::default();
        let mut line_budget = usize::MAX;
        for field in first.field_names(&mut line_budget) {
            if !field.is_empty() {
                found.slot(&field);
            }
        }
        let all = found.names.len();
        let names = &found.names[..all.min(MAX_FIELDS)];
        let (mut survey, fault) = self.survey(source, names, &vec![None; names.len()])?;
        if survey.fields.iter().any(|field| field.times.ambiguity.is_some() && field.times.format.is_some()) {
            // A later value has settled a format, so the values before it are read again in that format.
            let formats: Vec<_> = survey.fields.iter().map(|field| field.times.format).collect();
            survey = self.survey(source, names, &formats)?.0;
        }

        if let Some(list) = &first.input.likely_records
            && (survey.records <= 1 || advice::time_field(&survey.fields).is_none())
            && self.time.as_ref().is_none_or(|time| !names.contains(time))
        {
            return self.clone().records(list).find(source, name);
        }

        let mut head = vec![format!("{name}: {}, {} records", format_name(&first.input), survey.records)];
        if advice::are_cloudevents(&survey.fields) {
            head.push("they are CloudEvents".into());
        }
        if let Some(list) = &self.input.records {
            head.push(format!("they are in the list {}", quoted(list)));
        }
        if let Some(sheet) = first.input.sheet() {
            head.push(format!("they are in the sheet {}; --sheet names another", quoted(sheet)));
        }
        // A list in each of many records is usually just a field.
        if first.input.likely_records.is_none() {
            head.extend(first.input.warnings.iter().cloned());
        }
        if let Some(fault) = fault {
            head.push(format!("{} more cannot be read; the first is {fault}", survey.faults));
        }
        if all > names.len() {
            head.push(format!("only the first {MAX_FIELDS} of its {all} fields are shown"));
        }
        let fields = survey.fields.iter().map(|field| field_summary(field, survey.records)).collect();

        let named = |time: &String| {
            survey.fields.iter().find(|field| field.name == *time).ok_or_else(|| missing_field(time, names))
        };
        let time = self.time.as_ref().map(named).transpose().map_err(|message| Error::new("missing-field", message))?;
        let (time_remarks, flags) =
            match time.or_else(|| advice::time_field(&survey.fields)).filter(|field| field.is_time()) {
                Some(time) => (time_lines(time), advice::flags(&self.input, first.input.format, &survey.fields, time)),
                None => Default::default(),
            };
        Ok(Some(Findings { remarks: head, fields, time_remarks, flags }))
    }
}

fn format_name(input: &Input) -> String {
    match (input.format, input.separator()) {
        (_, Some(b'\t')) => "TSV".into(),
        (_, Some(separator)) if separator != b',' => format!("CSV separated by {:?}", char::from(separator)),
        (Format::Csv, _) => "CSV".into(),
        (Format::Ndjson, _) => "NDJSON".into(),
        (Format::Json, _) => "JSON".into(),
        (Format::Debezium, _) => "Debezium change events".into(),
        (Format::AccessLog, _) => "access log".into(),
        (Format::Parquet, _) => "Parquet".into(),
        (Format::Xlsx, _) => "Excel workbook".into(),
    }
}

fn field_summary(field: &Field, records: u64) -> FieldSummary {
    let kind = match field.times.format {
        Some(format) if field.is_time() => format!("time ({})", format.describe()),
        _ if field.is_time() => "time".into(),
        _ if field.nested > 0 => "list or object".into(),
        _ if field.present == 0 => "empty".into(),
        _ if field.integers == field.present => "integer".into(),
        _ if field.is_number() => "decimal".into(),
        _ => "text".into(),
    };
    let distinct = format!("{}{}", field.distinct.len(), if field.distinct.len() == MAX_DISTINCT { "+" } else { "" });
    let missing = records - field.present - field.nested;
    FieldSummary { name: field.name.clone(), kind, missing, distinct, samples: field.samples.clone() }
}

fn time_lines(field: &Field) -> Vec<String> {
    let (name, is_ticks) = (quoted(&field.name), field.times.format == Some(TimeFormat::Ticks));
    if let Some(ambiguity) = &field.times.ambiguity {
        return vec![format!("{name} is {ambiguity}")];
    }
    let time_formatter = if is_ticks { TimeFormatter::ticks() } else { TimeFormatter::timestamps(Zone::utc()) };
    let length = |ticks: u64| if is_ticks { ticks.to_string() } else { duration::format(ticks) };
    let (low, high) = field.times.span.unwrap_or_default();
    let [median, p99, max] = field.times.disorder().map(length);
    vec![
        format!(
            "{name} spans {} to {} ({})",
            time_formatter.format(low),
            time_formatter.format(high),
            length(high.abs_diff(low))
        ),
        format!("Out of order by: median {median}, p99 {p99}, max {max}"),
    ]
}
