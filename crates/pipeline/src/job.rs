//! The description of a job, which flags and serialized requests both fill.

use serde::{Deserialize, Serialize};

use crate::Schedule;

/// What to compute, and how to read and write it. Each field is the `retide window` flag of its name, except
/// that `filter` is `--where`, `filter_expressions` is `--filter`, and `computed_fields` is `--field`. The last two need
/// the feature `expressions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(about = None, long_about = None))]
#[non_exhaustive]
pub struct Job {
    /// The event's time. Any field may be a dotted path into JSON.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FIELD", help_heading = "Fields"))]
    pub time: String,
    /// Group by these fields.
    #[cfg_attr(feature = "clap", arg(long, value_delimiter = ',', value_name = "FIELD,..", help_heading = "Fields"))]
    pub key: Vec<String>,
    /// What to compute: count, duration, or count, sum, min, max, avg, variance, stddev, first, last,
    /// distinct, median, pNN, integral, twa or increase of a field, as in sum:amount. The default is count.
    #[cfg_attr(feature = "clap", arg(long, value_delimiter = ',', value_name = "AGG,..", help_heading = "Fields"))]
    pub agg: Vec<String>,
    /// Keep only records where FIELD=VALUE, or FIELD!=VALUE. May be repeated.
    #[serde(rename = "where")]
    #[cfg_attr(feature = "clap", arg(long = "where", value_name = "FIELD=VALUE", help_heading = "Fields"))]
    pub filter: Vec<String>,
    /// Keep only records for which this SQL expression is true, as in "status < 400". May be repeated.
    #[serde(rename = "filter")]
    #[cfg_attr(
        feature = "clap",
        arg(long = "filter", allow_hyphen_values = true, value_name = "EXPR", help_heading = "Fields")
    )]
    pub filter_expressions: Vec<String>,
    /// Compute a field with an SQL expression, as in 'tokens=input + output'. May be repeated.
    #[serde(rename = "field")]
    #[cfg_attr(feature = "clap", arg(long = "field", value_name = "NAME=EXPR", help_heading = "Fields"))]
    pub computed_fields: Vec<String>,
    /// The unit of time of integral and duration. The default is 1s, or one tick.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Fields"))]
    pub per: Option<String>,
    /// For integral and twa: a level lapses once its sample is this old.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Fields"))]
    pub hold: Option<String>,

    /// Windows of this size: 500ms, 30s, 1h30m, 1d, 1w, 1mo, 1y, or a bare number of ticks.
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", help_heading = "Windows"))]
    pub tumbling: Option<String>,
    /// Windows of this size, one starting every --slide.
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", help_heading = "Windows"))]
    pub sliding: Option<String>,
    /// The step between sliding windows.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Windows"))]
    pub slide: Option<String>,
    /// Sessions, which end after this much silence.
    #[cfg_attr(feature = "clap", arg(long, value_name = "GAP", help_heading = "Windows"))]
    pub session: Option<String>,
    /// End sessions at the boundaries of tumbling windows of this size.
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", help_heading = "Windows"))]
    pub cut: Option<String>,
    /// Move every boundary later by this much.
    #[cfg_attr(
        feature = "clap",
        arg(long, allow_hyphen_values = true, value_name = "DURATION", help_heading = "Windows")
    )]
    pub offset: Option<String>,
    /// The zone of boundaries, of output, and of times that name none. The default is UTC.
    #[cfg_attr(feature = "clap", arg(long, allow_hyphen_values = true, value_name = "ZONE", help_heading = "Windows"))]
    pub timezone: Option<String>,
    /// Compute boundaries from this date, as in 2024-01-31.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DATE", help_heading = "Windows"))]
    pub anchor: Option<String>,
    /// Give keys tumbling windows of their own. The file has the key's fields, from, every, and perhaps timezone.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", value_parser = schedule_file(), help_heading = "Windows"))]
    pub schedule: Option<Schedule>,

    /// A later record with the same id replaces the earlier one. An id may be several fields, as in source,id.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FIELD,..", help_heading = "Corrections"))]
    pub id: Option<String>,
    /// Where this field is delete, remove, retract or d, the record retracts its id.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FIELD", help_heading = "Corrections"))]
    pub op: Option<String>,
    /// Order the changes to an id by this number or time, not by arrival.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FIELD", help_heading = "Corrections"))]
    pub revision: Option<String>,

    /// How far out of order records may be. Without it, nothing is final until the input ends.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Watermark"))]
    pub max_delay: Option<String>,
    /// Keep rows correctable for this long after the watermark passes their end.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Watermark"))]
    pub lateness: Option<String>,
    /// Forget sealed and removed ids after this long, so that memory stays bounded.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Watermark"))]
    pub remember: Option<String>,
    /// Refuse a record this far past the highest time so far.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Watermark"))]
    pub max_jump: Option<String>,
    /// Refuse a record this far past the wall clock. With --max-delay, the default is 1d.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION|off", help_heading = "Watermark"))]
    pub max_future: Option<String>,
    /// Once live input is silent this long, move the watermark with the wall clock.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Watermark"))]
    pub quiet_after: Option<String>,
    /// Wait for the slowest of the sources that this field names.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FIELD", help_heading = "Watermark"))]
    pub source: Option<String>,
    /// Stop waiting for a source that is this far behind the leader.
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", help_heading = "Watermark"))]
    pub idle: Option<String>,

    /// What to write.
    #[cfg_attr(feature = "clap", arg(long, value_enum, default_value_t, value_name = "WHAT", help_heading = "Output"))]
    pub emit: Emit,
    /// A row with this many events is closing, whatever the watermark.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", help_heading = "Output"))]
    pub trigger_count: Option<u64>,
    /// List the ids of each row's events.
    #[cfg_attr(feature = "clap", arg(long, help_heading = "Output"))]
    pub members: bool,
    /// Add a row for each empty window of a key, from its first row through the latest event of any key.
    #[cfg_attr(feature = "clap", arg(long, help_heading = "Output"))]
    pub fill: bool,
    /// Append each key's totals so far, which start again at the boundaries of tumbling windows of this size.
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", help_heading = "Output"))]
    pub running: Option<String>,
    /// Only rows that end after this time. Filling then starts here.
    #[cfg_attr(feature = "clap", arg(long, allow_hyphen_values = true, value_name = "TIME", help_heading = "Output"))]
    pub from: Option<String>,
    /// Only rows that start before this time. Filling then goes on until here.
    #[cfg_attr(feature = "clap", arg(long, allow_hyphen_values = true, value_name = "TIME", help_heading = "Output"))]
    pub to: Option<String>,
    /// The default goes by the file's extension, else is a table on a terminal and NDJSON in a pipe.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FORMAT", help_heading = "Output"))]
    pub output_format: Option<OutputFormat>,

    /// Detected if not given.
    #[cfg_attr(feature = "clap", arg(long, value_name = "FORMAT", help_heading = "Input"))]
    pub input_format: Option<InputFormat>,
    /// The unit of epoch numbers. Detected if not given.
    #[cfg_attr(feature = "clap", arg(long, value_name = "UNIT", help_heading = "Input"))]
    pub time_unit: Option<TimeUnit>,
    /// A strptime pattern such as '%d/%m/%Y', or excel for a spreadsheet's serial numbers.
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATTERN", help_heading = "Input"))]
    pub time_format: Option<String>,
    /// The mark before the fraction of a number in text. Detected if not given.
    #[cfg_attr(feature = "clap", arg(long, value_name = "MARK", help_heading = "Input"))]
    pub decimal: Option<DecimalMark>,
    /// The separator of CSV: one character, or tab. Detected if not given.
    #[cfg_attr(feature = "clap", arg(long, value_name = "CHAR", help_heading = "Input"))]
    pub separator: Option<String>,
    /// The zone of input times that name none, if that is not --timezone.
    #[cfg_attr(feature = "clap", arg(long, allow_hyphen_values = true, value_name = "ZONE", help_heading = "Input"))]
    pub input_timezone: Option<String>,
    /// The encoding of text, such as windows-1251 or shift_jis. The default is UTF-8.
    #[cfg_attr(feature = "clap", arg(long, value_name = "LABEL", help_heading = "Input"))]
    pub encoding: Option<String>,
    /// More words that mean no value in an aggregated field, such as NaN,unavailable.
    #[cfg_attr(
        feature = "clap",
        arg(long, allow_hyphen_values = true, value_delimiter = ',', value_name = "WORD,..", help_heading = "Input")
    )]
    pub missing: Vec<String>,
    /// The dotted path of the list that holds the records in a JSON document.
    #[cfg_attr(feature = "clap", arg(long, value_name = "PATH", help_heading = "Input"))]
    pub records: Option<String>,
    /// The sheet of a workbook. The default is the one that has the fields.
    #[cfg_attr(feature = "clap", arg(long, value_name = "NAME", help_heading = "Input"))]
    pub sheet: Option<String>,

    /// Which fields of its records a table stores. The default is all. Only tables have this flag.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub store_fields: Option<StoreFields>,
    /// For how long a table books changes to a final row's events as adjustments: a duration, or `forever`. Only tables
    /// have this flag.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub adjust: Option<String>,
    /// The table whose records a table reads. Only tables have this flag.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub from_table: Option<String>,
}

#[cfg(feature = "clap")]
fn schedule_file() -> impl clap::builder::TypedValueParser<Value = Schedule> {
    clap::builder::TypedValueParser::map(clap::builder::PathBufValueParser::new(), Schedule::file)
}

impl Job {
    /// A job that counts events by the field `time`. It still needs a window.
    pub fn new(time: impl Into<String>) -> Self {
        Self { time: time.into(), ..Self::default() }
    }
}

macro_rules! choices {
    ($($choice:item)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
        #[non_exhaustive]
        $choice
    )*};
}

choices! {
    /// What a job writes.
    #[derive(Default)]
    pub enum Emit {
        /// Each row once, when it is final.
        #[default]
        Final,
        /// The changelog of the rows that are not open.
        Triggered,
        /// The changelog of every row.
        Changes,
    }

    /// A kind of output.
    pub enum OutputFormat {
        /// Aligned columns.
        Table,
        /// CSV with a header.
        Csv,
        /// One JSON object a line.
        Ndjson,
        /// Parquet.
        Parquet,
    }

    /// A kind of input.
    pub enum InputFormat {
        /// Text with a header and commas, semicolons, tabs or bars.
        Csv,
        /// Text with a header and tabs.
        Tsv,
        /// One JSON object a line.
        Ndjson,
        /// An array of objects, or objects that span lines.
        Json,
        /// Parquet.
        Parquet,
        /// Debezium's JSON change events.
        Debezium,
        /// Apache's and nginx's common and combined logs.
        AccessLog,
        /// An Excel workbook.
        Xlsx,
    }

    /// Which fields of its records a table stores.
    pub enum StoreFields {
        /// Only those that it computes with.
        Used,
        /// Every record, as it was written.
        All,
    }

    /// The unit of epoch numbers.
    pub enum TimeUnit {
        /// Seconds.
        S,
        /// Milliseconds.
        Ms,
        /// Microseconds.
        Us,
        /// Nanoseconds.
        Ns,
    }

    /// The mark before the fraction of a number.
    pub enum DecimalMark {
        /// As in 1,234.5.
        Point,
        /// As in 1.234,5.
        Comma,
    }
}
