//! `retide verify`.

use std::path::PathBuf;

use retide_formats::Error;
use retide_formats::changelog::{Baseline, verify};

use crate::Ending;
use crate::console::{self, in_file};

#[derive(clap::Args)]
pub struct Args {
    /// The changelog, from window --emit changes or triggered, or from stream. The default is standard input.
    #[arg(default_value = "-", hide_default_value = true)]
    file: PathBuf,
    /// The rows that a changelog starts from, if it starts later than version 1.
    #[arg(long, value_name = "ROWS")]
    baseline: Option<PathBuf>,
}

pub fn execute(args: &Args) -> Result<Ending, Error> {
    let baseline = args.baseline.as_deref().map(console::read_document).transpose()?;
    let baseline =
        baseline.map(|(name, rows)| Baseline::parse(rows).map_err(|error| in_file(&name, error))).transpose()?;
    let (name, changelog) = console::open(&args.file)?;
    let verdict = verify(changelog, baseline).map_err(|error| in_file(&name, error))?;
    if let Some(fault) = verdict.fault {
        console::say(&format!("{name}:{fault} ({})", fault.code()));
        return Ok(Ending::Refusals);
    }
    let line = format!("ok: version {}, rows {}, final {}\n", verdict.version, verdict.rows, verdict.final_rows);
    console::write(&[line.as_bytes()]).map(|()| Ending::Clean)
}
