//! `retide run`, `resume` and `stream`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use retide_formats::Error;
use retide_formats::internal::WholeFile;
use retide_formats::protocol::{self, Report, Stream};

use crate::Ending;
use crate::console::{self, in_file};
use crate::interrupt::{self, Interruptible};

#[derive(clap::Args)]
pub struct Request {
    /// The request, or - for standard input.
    file: PathBuf,
    /// Save the checkpoint to this file, which is never left half-written.
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Lines {
    /// A config line, then one command a line. The default is standard input.
    #[arg(default_value = "-", hide_default_value = true)]
    file: PathBuf,
    /// Save the checkpoint to this file at the end, or on a malformed line or an interrupt.
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

fn unwritable(path: &Path, error: &std::io::Error) -> Error {
    Error::new("write", format!("cannot write {}: {error}", path.display()))
}

/// A checkpoint may replace a checkpoint. In place of other commands, it would lose those that were not accepted.
fn keep_input(input: &Path, checkpoint: Option<&Path>) -> Result<(), Error> {
    // An input that cannot be resolved is not this file. It is reported when it is opened.
    match checkpoint.filter(|path| path.is_file() && path.canonicalize().ok() == input.canonicalize().ok()) {
        Some(path) => Err(Error::new(
            "usage",
            format!("{} would be overwritten; save the checkpoint to another file", path.display()),
        )),
        None => Ok(()),
    }
}

fn save(path: &Path, checkpoint: &str) -> Result<(), Error> {
    interrupt::survive_file_size_limit();
    let saved = WholeFile::create(path)
        .and_then(|mut file| writeln!(file, "{checkpoint}").and_then(|()| file.commit_durably()));
    saved.map_err(|error| unwritable(path, &error))
}

impl Request {
    pub fn run(&self) -> Result<Ending, Error> {
        keep_input(&self.file, self.checkpoint.as_deref())?;
        self.answer(|json| protocol::run(json))
    }

    pub fn resume(&self) -> Result<Ending, Error> {
        self.answer(|json| protocol::resume(json))
    }

    fn answer(&self, call: impl FnOnce(&[u8]) -> Result<Report, Error>) -> Result<Ending, Error> {
        let (name, request) = console::read_document(&self.file)?;
        let report = call(&request).map_err(|error| in_file(&name, error))?;
        // Saved first, so that a report is never seen whose checkpoint was lost.
        self.checkpoint.iter().try_for_each(|path| save(path, report.checkpoint()))?;
        console::write(&[report.json().as_bytes(), b"\n"])?;
        Ok(Ending::clean_if(report.is_clean()))
    }
}

impl Lines {
    pub fn serve(&self) -> Result<Ending, Error> {
        keep_input(&self.file, self.checkpoint.as_deref())?;
        // Better to learn now than after hours of answers that the checkpoint has nowhere to go.
        for path in self.checkpoint.iter().filter(|path| !path.exists() || path.is_file() || path.is_dir()) {
            WholeFile::create(path).map_err(|error| unwritable(path, &error))?;
        }
        let ((name, input), interrupted) = (console::open(&self.file)?, interrupt::flag());
        let input =
            Interruptible::new(input, Arc::clone(&interrupted)).map_err(|error| Error::reading(&name, error))?;
        let mut stream = Stream::new();
        let served = stream.serve(input, std::io::stdout().lock());
        if let (Some(path), Some(checkpoint)) =
            (&self.checkpoint, self.checkpoint.as_ref().and_then(|_| stream.checkpoint()))
        {
            save(path, &checkpoint)?;
        }
        match served {
            // An interruption ends the stream by making its input fail.
            Err(_) if interrupted.load(Ordering::SeqCst) => Ok(Ending::Interrupted),
            served => served.map(|()| Ending::clean_if(stream.is_clean())).map_err(|error| in_file(&name, error)),
        }
    }
}
