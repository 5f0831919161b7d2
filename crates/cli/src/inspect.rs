//! `retide inspect`.

use std::path::PathBuf;

use retide_pipeline::{Error, InputFormat, Inspect};

#[derive(clap::Args)]
pub struct Args {
    /// The file or folder, or - for standard input.
    file: PathBuf,
    /// The event's time. Guessed if not given.
    #[arg(long, value_name = "FIELD")]
    time: Option<String>,
    /// Detected if not given.
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    /// The zone of times that name none. The default is UTC.
    #[arg(long, allow_hyphen_values = true, value_name = "ZONE")]
    input_timezone: Option<String>,
    /// The encoding of text, such as windows-1251 or shift_jis. The default is UTF-8.
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
    /// More words that mean no value, such as NaN,unavailable.
    #[arg(long, allow_hyphen_values = true, value_delimiter = ',', value_name = "WORD,..")]
    missing: Vec<String>,
    /// The dotted path of the list that holds the records in a JSON document. Guessed if not given.
    #[arg(long, value_name = "PATH")]
    records: Option<String>,
    /// The sheet of a workbook. The default is the one with the most columns.
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

pub fn execute(args: Args) -> Result<String, Error> {
    let mut inspect = Inspect::new(args.file);
    if let Some(time) = args.time {
        inspect = inspect.time(time);
    }
    if let Some(format) = args.input_format {
        inspect = inspect.input_format(format);
    }
    if let Some(zone) = args.input_timezone {
        inspect = inspect.input_timezone(zone);
    }
    if let Some(label) = args.encoding {
        inspect = inspect.encoding(label);
    }
    for word in args.missing {
        inspect = inspect.missing(word);
    }
    if let Some(path) = args.records {
        inspect = inspect.records(path);
    }
    if let Some(name) = args.sheet {
        inspect = inspect.sheet(name);
    }
    inspect.execute()
}
