//! `retide table schedule`.

use std::io::Read;
use std::path::PathBuf;

use retide_table::{Schedule, Table};

use super::{Name, done};
use crate::store::Failure;
use crate::{Ending, console};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// The lines to add or replace: the key's fields, from, every, and perhaps timezone. Without it, they are printed.
    file: Option<PathBuf>,
}

pub async fn execute(table: Table, args: Args) -> Result<Ending, Failure> {
    let Some(file) = args.file else {
        for lines in table.schedule().await?.chunks(1000) {
            let text: String = lines.iter().map(|line| line.to_json(&table.schema().keys) + "\n").collect();
            console::write(&[text.as_bytes()])?;
        }
        return Ok(Ending::Clean);
    };
    let lines = if file == *"-" {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).map_err(|error| retide_formats::Error::reading("stdin", error))?;
        Schedule::bytes(bytes)
    } else {
        Schedule::file(file)
    };
    let before = table.version().await?;
    let version = table.update_schedule(&lines).await?;
    done(format!(
        "version {version}: the schedule {}",
        if version == before { "has these lines already" } else { "was changed" }
    ))
}
