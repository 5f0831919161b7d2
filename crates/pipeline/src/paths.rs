//! Checks, before anything is written, that no file of a run would overwrite another.

use std::path::Path;

use retide_formats::internal::{Data, files_in, names_a_descriptor};
use same_file::Handle;

use crate::{Error, usage};

fn is_same(a: &Path, b: &Path) -> bool {
    let place = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    if a.exists() {
        a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
    } else {
        place(a).is_some_and(|a| Some(a) == place(b))
    }
}

/// Whether a standard stream is redirected to or from this file.
fn is_redirected(stream: std::io::Result<Handle>, path: &Path) -> bool {
    path.is_file() && stream.is_ok_and(|stream| Handle::from_path(path).is_ok_and(|file| file == stream))
}

/// The inputs, with the files in each folder in place of that folder.
pub(crate) fn with_folders_listed(inputs: Vec<Data>) -> Result<Vec<Data>, Error> {
    let mut listed = Vec::new();
    for input in inputs {
        match input {
            Data::Path(path) => listed.extend(files_in(&path)?.into_iter().map(Data::Path)),
            other => listed.push(other),
        }
    }
    Ok(listed)
}

/// Fails if an input is missing, or if the output or the rejects would overwrite a file that is in use.
/// It returns the size of the inputs if they are all plain files.
pub(crate) fn check(inputs: &[Data], output: Option<&Path>, rejects: Option<&Path>) -> Result<Option<u64>, Error> {
    let mut total = (!inputs.is_empty()).then_some(0);
    let mut read = Vec::new();
    for input in inputs {
        let mut size = None;
        if let Data::Path(path) = input {
            let metadata = path.metadata().map_err(|error| Error::reading(&input.name(), error))?;
            size = metadata.is_file().then_some(metadata.len());
            read.push(&**path);
        }
        total = total.zip(size).map(|(total, size)| total + size);
    }
    let may_read_stdin = inputs.is_empty() || read.len() < inputs.len();
    for (written, other) in [(output, rejects), (rejects, output)] {
        let Some(written) = written.filter(|path| !names_a_descriptor(path)) else { continue };
        if read.iter().chain(&other).any(|used| is_same(written, used))
            || (may_read_stdin && is_redirected(Handle::stdin(), written))
            || (output.is_none() && is_redirected(Handle::stdout(), written))
        {
            return Err(usage(format!(
                "{} would be overwritten while it is in use; write to another file",
                written.display()
            )));
        }
    }
    Ok(total)
}
