//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// A file that is written beside its place, and moved there by [`WholeFile::commit`]. Dropping it leaves nothing.
///
/// A device or a named pipe cannot be replaced, so it is written to directly.
pub struct WholeFile {
    file: File,
    pending: Option<(TempPath, PathBuf)>,
}

/// Whether `path` stands for something that the shell has opened, and may be appending to.
pub fn names_a_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|name| path.starts_with(name))
}

impl WholeFile {
    /// Starts a file that will be at `path`.
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) || names_a_descriptor(path) {
            return Self::in_place(path);
        }
        // Through a link, it is the file that the link names that is replaced.
        let path = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
        let folder = path.parent().unwrap_or(Path::new("."));
        // Opened as any new file is, so that it gets the usual permissions.
        let (file, temporary) =
            tempfile::Builder::new().prefix(".retide-").make_in(folder, |path| File::create_new(path))?.into_parts();
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions())?;
        }
        Ok(Self { file, pending: Some((temporary, path)) })
    }

    /// Writes straight to `path`, for a file that is read while it grows.
    pub fn in_place(path: &Path) -> io::Result<Self> {
        let file = if names_a_descriptor(path) { File::options().append(true).open(path) } else { File::create(path) };
        file.map(|file| Self { file, pending: None })
    }

    /// Moves the file into its place.
    pub fn commit(self) -> io::Result<()> {
        drop(self.file);
        self.pending.map_or(Ok(()), |(temporary, path)| temporary.persist(path).map_err(|failure| failure.error))
    }

    /// Moves the file into its place so that even after a power cut there is either it or the old one.
    pub fn commit_durably(self) -> io::Result<()> {
        let Some(folder) = self.pending.as_ref().and_then(|(_, path)| path.parent()).map(Path::to_owned) else {
            return Ok(());
        };
        self.file.sync_all()?;
        self.commit()?;
        // Windows cannot open a folder as a file.
        if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
