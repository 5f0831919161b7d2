//! Chooses where rows go, and in which format.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use retide_formats::internal::{self as formats, Consumer, Encoder, Schema, Target, WholeFile, Writer};

use crate::{Emit, Error, OutputFormat, usage};

pub(crate) enum Output {
    Stdout,
    File(PathBuf),
    Stream(Box<dyn Write + Send>),
    Rows(Consumer),
}

pub(crate) fn open_output(output: Output, encoder: &Encoder, live: bool) -> Result<Writer, Error> {
    let (name, target) = match output {
        Output::Stdout => ("standard output".into(), Target::Stream(Box::new(io::stdout()))),
        Output::Stream(stream) => ("the output".into(), Target::Stream(stream)),
        Output::Rows(consumer) => return Ok(Writer::to_consumer(consumer)),
        Output::File(path) => {
            let name = path.display().to_string();
            let file = WholeFile::create(&path).map_err(|error| Error::writing(&name, &error))?;
            (name, Target::File(file))
        }
    };
    Writer::new(name, target, encoder, live)
}

pub(crate) fn output_format(
    output: &Output,
    given: Option<OutputFormat>,
    emit: Emit,
    terminal: bool,
) -> Result<formats::OutputFormat, Error> {
    let extension = match output {
        Output::Rows(_) => return Ok(formats::OutputFormat::Rows),
        Output::File(path) => path.extension(),
        Output::Stdout | Output::Stream(_) => None,
    };
    let by_extension = match extension.map(|extension| extension.to_string_lossy().to_ascii_lowercase()).as_deref() {
        _ if given.is_some() => given,
        Some("csv") => Some(OutputFormat::Csv),
        Some("parquet" | "pq") => Some(OutputFormat::Parquet),
        Some(other @ ("gz" | "zst" | "zip" | "tsv" | "xlsx" | "xls")) => {
            return Err(usage(format!(
                "retide does not write .{other} files; use .csv, .ndjson or .parquet, or pass --output-format"
            )));
        }
        _ => None,
    };
    match (by_extension, emit) {
        (None, Emit::Final) if terminal => Ok(formats::OutputFormat::Table),
        (None | Some(OutputFormat::Ndjson), _) => Ok(formats::OutputFormat::Ndjson),
        (Some(OutputFormat::Parquet), _) if terminal => Err(usage("Parquet is not for a terminal; pass --output FILE")),
        (Some(OutputFormat::Parquet), Emit::Final) => Ok(formats::OutputFormat::Parquet),
        (Some(OutputFormat::Csv), Emit::Final) => Ok(formats::OutputFormat::Csv),
        (Some(OutputFormat::Table), Emit::Final) => Ok(formats::OutputFormat::Table),
        _ => Err(usage("a changelog is NDJSON; name the file .ndjson, and leave --output-format out")),
    }
}

/// An output of rows: a file, or else standard output. If they are `live`, none is held back.
pub fn open_rows(
    schema: Schema,
    path: Option<PathBuf>,
    format: Option<OutputFormat>,
    live: bool,
) -> Result<(Encoder, Writer), Error> {
    let terminal = path.is_none() && io::stdout().is_terminal();
    let output = path.map_or(Output::Stdout, Output::File);
    let encoder = Encoder::new(schema, output_format(&output, format, Emit::Final, terminal)?, terminal);
    open_output(output, &encoder, live).map(|writer| (encoder, writer))
}
