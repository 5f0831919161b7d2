//! `retide inspect`: what is in a file, and a command to start from.

mod advice;
mod survey;

use std::io;
use std::path::{Path, PathBuf};

use retide_formats::internal::{
    Data, Format, Input, Reader, TimeFormat, TimeFormatter, Wanted, align, missing_field, printable, quoted, scan,
};
use survey::{Field, MAX_DISTINCT, Survey, Times};

use crate::plan::read_options;
use crate::{Error, InputFormat, duration};

/// Fields past this many are not surveyed.
const MAX_FIELDS: usize = 200;

/// Describes a file for people: its fields and their types, its time span, how far out of order it
/// is, and a `window` command to start from. The wording is not stable.
#[derive(Clone, Debug)]
pub struct Inspect {
    path: PathBuf,
    format: Option<InputFormat>,
    time: Option<String>,
}

impl Inspect {
    /// An inspection of the file at `path`. The path `-` is standard input.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), format: None, time: None }
    }

    /// Reads the file in this format, instead of detecting it.
    #[must_use]
    pub fn input_format(mut self, format: InputFormat) -> Self {
        self.format = Some(format);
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
        if self.path.is_file() && name != "-" {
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

    fn reader(&self, path: &Path, names: &[String]) -> Result<Reader, Error> {
        let wanted = Wanted { names: names.into(), ..Wanted::default() };
        Ok(Reader::new(vec![Data::Path(path.into())], wanted, read_options(self.format, None)?))
    }

    /// The survey, and its first fault with that fault's line.
    fn survey(
        &self,
        path: &Path,
        names: &[String],
        formats: &[Option<TimeFormat>],
    ) -> Result<(Survey, Option<String>), Error> {
        let field = |(name, format): (&String, _)| Field {
            name: name.clone(),
            times: Times::in_format(format),
            ..Field::default()
        };
        let mut survey =
            Survey::new(names.iter().zip(formats.iter().copied()).map(field).collect(), self.time.as_deref());
        let (mut reader, wanted) = (self.reader(path, names)?, Wanted { names: names.into(), ..Wanted::default() });
        let (mut lines, mut first_fault, mut buffer) = (0, None, Vec::new());
        while let Some(chunk) = reader.next(buffer)? {
            let before = lines + chunk.input.lines_skipped + 1;
            lines += u64::from(scan(&chunk, &wanted, &mut survey));
            let fault = survey
                .first_fault
                .take()
                .map(|(line, fault)| format!("line {}: {}", before + u64::from(line), fault.message));
            (first_fault, buffer) = (first_fault.or(fault), chunk.into_buffer());
        }
        Ok((survey, first_fault))
    }

    fn describe(&self, path: &Path, name: &str) -> Result<String, Error> {
        let Some(first) = self.reader(path, &[])?.next(Vec::new())? else {
            return Ok(format!("{}: empty\n", printable(name)));
        };
        let mut names = Wanted::default();
        first
            .field_names(&mut { usize::MAX })
            .iter()
            .filter(|name| !name.is_empty())
            .for_each(|name| _ = names.slot(name));
        let (all, names) = (names.names.len(), &names.names[..names.names.len().min(MAX_FIELDS)]);
        let (mut survey, fault) = self.survey(path, names, &vec![None; names.len()])?;
        if survey.fields.iter().any(|field| field.times.ambiguity.is_some() && field.times.format.is_some()) {
            survey =
                self.survey(path, names, &survey.fields.iter().map(|field| field.times.format).collect::<Vec<_>>())?.0;
        }

        let mut head = vec![format!("{name}: {}, {} records", format_name(&first.input), survey.records)];
        head.extend(fault.map(|fault| format!("{} more cannot be read; the first is {fault}", survey.faults)));
        head.extend((all > names.len()).then(|| format!("only the first {MAX_FIELDS} of its {all} fields are shown")));
        let mut table = vec![["field", "type", "missing", "distinct", "example"].map(String::from).to_vec()];
        table.extend(survey.fields.iter().map(|field| field_line(field, survey.records)));

        let named = |time: &String| {
            survey.fields.iter().find(|field| field.name == *time).ok_or_else(|| missing_field(time, names))
        };
        let time = self.time.as_ref().map(named).transpose().map_err(|message| Error::new("missing-field", message))?;
        let foot = match time.or_else(|| advice::time_field(&survey.fields)).filter(|field| field.is_time()) {
            None => vec!["No field looks like a time. Name one with --time, or give window a --time-format.".into()],
            Some(time) => {
                let command = advice::command(name, first.input.format, &survey.fields, time);
                [time_lines(time), vec![String::new(), "Start from:".into(), format!("  {command}")]].concat()
            }
        };
        let text =
            |lines: Vec<String>| lines.iter().map(|line| printable(line).into_owned() + "\n").collect::<String>();
        Ok([text(head), align(&table, &mut Vec::new(), |column| matches!(column, 2 | 3)), text(foot)].join("\n"))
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
    }
}

fn field_line(field: &Field, records: u64) -> Vec<String> {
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
    vec![
        field.name.clone(),
        kind,
        (records - field.present - field.nested).to_string(),
        distinct,
        field.example.clone(),
    ]
}

fn time_lines(field: &Field) -> Vec<String> {
    let (name, is_ticks) = (quoted(&field.name), field.times.format == Some(TimeFormat::Ticks));
    if let Some(ambiguity) = &field.times.ambiguity {
        return vec![format!("{name} is {ambiguity}")];
    }
    let time_formatter =
        if is_ticks { TimeFormatter::ticks() } else { TimeFormatter::timestamps(retide_core::Zone::utc()) };
    let length = |ticks: u64| if is_ticks { ticks.to_string() } else { duration::format(ticks) };
    let ((low, high), [median, p99, max]) = (field.times.span.unwrap_or_default(), field.times.disorder().map(length));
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
