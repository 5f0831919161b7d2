//! A folder as an input.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::Error;

/// Folders that mark a table whose old files stay beside its current ones, with the name of its format.
const TABLE_LOGS: [(&str, &str); 2] = [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")];

/// Spark and Hive keep their markers, checksums and unfinished files under such names.
fn is_hidden(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() > 0 && (name.starts_with('.') || (name.starts_with('_') && !name.contains('=')))
}

/// The files in the folder `path` and below it, in the order of their names. Any other path stands for itself.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let name = path.display().to_string();
    let mut files = Vec::new();
    for entry in
        WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(|entry| !is_hidden(entry))
    {
        let entry = entry.map_err(|error| Error::reading(&name, error))?;
        let format = match entry.file_type().is_dir() {
            true => TABLE_LOGS.iter().find(|(log, _)| entry.path().join(log).is_dir()).map(|(_, format)| *format),
            false => entry.file_name().to_string_lossy().ends_with(".metadata.json").then_some("Iceberg"),
        };
        if let Some(format) = format {
            let cause = format!("it holds a table of {format}, whose files may have deleted rows; export that first");
            return Err(Error::reading(&name, cause));
        }
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        return Err(Error::reading(&name, "it is a folder with no files in it"));
    }
    Ok(files)
}
