//! A temporary store, for the runs of a replay that must not write to the table's own.

use retide_core::internal::Tuning;
use retide_store::Options;
use tempfile::TempDir;

use super::store::RunStore;
use crate::block_store::BlockStore;
use crate::{Error, Result, Store};

/// Opens one. Its file is deleted with the directory.
pub(crate) async fn temporary_store(tuning: Tuning) -> Result<(Store, Option<TempDir>)> {
    let mut url = String::from("memory:");
    let mut directory = None;
    if cfg!(feature = "sqlite") && !tuning.scratch_in_memory {
        let made = TempDir::with_prefix("retide-").map_err(|error| {
            Error::new("io", format!("a replay needs a temporary directory: {error}; name another in TMPDIR"))
        })?;
        url = made.path().join("scratch.db").display().to_string();
        directory = Some(made);
    }
    Ok((Options::new().tuning(tuning).open(&url).await?, directory))
}

pub(super) async fn open(table: &str, tuning: Tuning) -> Result<(RunStore, Option<TempDir>)> {
    let (store, directory) = temporary_store(tuning).await?;
    let records = store.records("runs");
    let blocks = BlockStore { records, topic_id: 0, table: format!("{table} (its temporary copy)") };
    Ok((RunStore::new(blocks, tuning), directory))
}
