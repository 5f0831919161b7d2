//! A folder as an input.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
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

/// A key that sorts names by their bytes, but runs of digits as numbers, so that `day=2` comes before `day=10`.
fn sort_key(name: &OsStr) -> Vec<(u8, usize, Vec<u8>)> {
    let runs = name.as_encoded_bytes().chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit());
    let key_of = |run: &[u8]| {
        if !run[0].is_ascii_digit() {
            return (run[0], 0, Vec::new());
        }
        let digits: Vec<u8> = run.iter().copied().skip_while(|digit| *digit == b'0').collect();
        (b'0', digits.len(), digits)
    };
    runs.map(key_of).collect()
}

/// Leaves one path for each file that links lead to. That is its own path if `folder` has it, since the names of its
/// folders may be fields.
fn without_repeats(folder: &Path, files: Vec<PathBuf>) -> io::Result<Vec<PathBuf>> {
    let real_folder = folder.canonicalize()?;
    let own_path = |file: &Path| real_folder.join(file.strip_prefix(folder).unwrap_or(file));
    let mut taken: HashSet<PathBuf> = files.iter().map(|file| own_path(file)).collect();
    let mut kept = Vec::new();
    for file in files {
        let real = file.canonicalize()?;
        if real == own_path(&file) || taken.insert(real) {
            kept.push(file);
        }
    }
    Ok(kept)
}

/// The files in the folder `path` and below it, each once, in the order of their names.
///
/// Any other path stands for itself.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let name = path.display().to_string();
    let mut files = Vec::new();
    let order = |entry: &DirEntry| (sort_key(entry.file_name()), entry.file_name().to_owned());
    for entry in
        WalkDir::new(path).follow_links(true).sort_by_key(order).into_iter().filter_entry(|entry| !is_hidden(entry))
    {
        let entry = entry.map_err(|error| Error::reading(&name, error))?;
        let format = if entry.file_type().is_dir() {
            TABLE_LOGS.iter().find(|(log, _)| entry.path().join(log).is_dir()).map(|(_, format)| *format)
        } else {
            entry.file_name().to_string_lossy().ends_with(".metadata.json").then_some("Iceberg")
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
    without_repeats(path, files).map_err(|error| Error::reading(&name, error))
}
