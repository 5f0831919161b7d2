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

/// Refuses to save the checkpoint over the input, which would lose the commands that were not accepted. `resume` does
/// not check this, since its input is itself a checkpoint.
fn check_input_is_kept(input: &Path, checkpoint: Option<&Path>) -> Result<(), Error> {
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
        check_input_is_kept(&self.file, self.checkpoint.as_deref())?;
        self.answer(|json| protocol::run(json))
    }

    pub fn resume(&self) -> Result<Ending, Error> {
        self.answer(|json| protocol::resume(json))
    }

    fn answer(&self, call: impl FnOnce(&[u8]) -> Result<Report, Error>) -> Result<Ending, Error> {
        let (name, request) = console::read_document(&self.file)?;
        let report = call(&request).map_err(|error| in_file(&name, error))?;
        // Saved first, so that a report is never seen whose checkpoint was lost.
        if let Some(path) = &self.checkpoint {
            save(path, report.checkpoint())?;
        }
        console::write(&[report.json().as_bytes(), b"\n"])?;
        Ok(Ending::clean_if(report.is_clean()))
    }
}

impl Lines {
    pub fn serve(&self) -> Result<Ending, Error> {
        check_input_is_kept(&self.file, self.checkpoint.as_deref())?;
        // Better to learn now than after hours of answers that the checkpoint has nowhere to go.
        if let Some(path) = &self.checkpoint
            && (!path.exists() || path.is_file() || path.is_dir())
        {
            WholeFile::create(path).map_err(|error| unwritable(path, &error))?;
        }
        let (name, input) = console::open(&self.file)?;
        let interrupted = interrupt::flag();
        let input =
            Interruptible::new(input, Arc::clone(&interrupted)).map_err(|error| Error::reading(&name, error))?;
        let mut stream = Stream::new();
        let served = stream.serve(input, std::io::stdout().lock());
        if let Some(path) = &self.checkpoint
            && let Some(checkpoint) = stream.checkpoint()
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
