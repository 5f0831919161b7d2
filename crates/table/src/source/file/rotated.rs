//! Finds the files that rotation has made of a file, by their names in its directory.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use super::Look;

/// The endings that compression adds to a name. Only the first two can be read, and a reject names the others.
const COMPRESSED: [&str; 6] = [".gz", ".zst", ".bz2", ".xz", ".lz4", ".zip"];

/// How surely a name is that of a rotated file, for an original named `app.log`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kinship {
    /// `app.log.1`, `app.log.2.gz` or `app.log-20260301`.
    Rotated,
    /// `app.1.log` or `app-2026-03-01.log.gz`. People also give such names to files that were never rotated.
    Numbered,
    /// `app.log.old`.
    Suffixed,
    Unrelated,
}

/// A file in the directory of the original.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Neighbour {
    pub path: PathBuf,
    pub look: Look,
    pub kinship: Kinship,
}

fn without_compression(name: &str) -> &str {
    COMPRESSED.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

fn is_compressed(path: &Path) -> bool {
    let name = path.to_string_lossy();
    without_compression(&name) != name
}

/// Whether text is a separator and then a number or a date, as in `.1` or `-2026-03-01T10`.
fn is_stamp(text: &str) -> bool {
    let stamp = text.strip_prefix(['.', '-', '_']).unwrap_or_default();
    stamp.starts_with(|first: char| first.is_ascii_digit())
        && stamp.chars().all(|character| character.is_ascii_digit() || ".-_:TZ".contains(character))
}

fn kinship(original: &Path, other: &Path) -> Kinship {
    let [original, other] = [original, other].map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let other = without_compression(&other);
    let (stem, extension) = original.split_at(original.rfind('.').unwrap_or(original.len()));
    match other.strip_prefix(&*original) {
        Some(suffix) if is_stamp(suffix) => Kinship::Rotated,
        _ if other.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension)).is_some_and(is_stamp) => {
            Kinship::Numbered
        }
        Some(_) => Kinship::Suffixed,
        None => Kinship::Unrelated,
    }
}

/// Whether the name of `other` says that rotation or compression made it of `original`.
pub(super) fn is_made_of(original: &Path, other: &Path) -> bool {
    match kinship(original, other) {
        Kinship::Rotated => true,
        Kinship::Numbered | Kinship::Suffixed => is_compressed(other),
        Kinship::Unrelated => false,
    }
}

/// The files beside `original` whose names are akin to its own, or that have this `inode`. The oldest is first.
pub(crate) fn neighbours(original: &Path, inode: Option<[u64; 2]>) -> io::Result<Vec<Neighbour>> {
    let mut found = Vec::new();
    for entry in original.parent().unwrap_or(original).read_dir()? {
        let path = entry?.path();
        let kinship = kinship(original, &path);
        if path == original || (kinship == Kinship::Unrelated && inode.is_none()) {
            continue;
        }
        let look = match path.symlink_metadata() {
            Ok(metadata) if metadata.is_file() => Look::of(&metadata),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => continue,
        };
        if kinship != Kinship::Unrelated || look.inode == inode {
            found.push(Neighbour { path, look, kinship });
        }
    }
    // While a file is being compressed, both forms are there, and only the plain one is whole.
    let paths: Vec<PathBuf> = found.iter().map(|neighbour| neighbour.path.clone()).collect();
    found.retain(|neighbour| !is_compressed(&neighbour.path) || !paths.contains(&neighbour.path.with_extension("")));
    found.sort_by_key(|neighbour| (neighbour.look.modified, Reverse(neighbour.path.clone())));
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::Kinship::{Numbered, Rotated, Suffixed, Unrelated};
    use super::*;

    #[test]
    fn names_are_told_apart() {
        for (name, expected) in [
            ("app.log.1", Rotated),
            ("app.log.12.gz", Rotated),
            ("app.log-20260301.zst", Rotated),
            ("app.log.2026-03-01_10", Rotated),
            ("app.1.log", Numbered),
            ("app-2026-03-01T10-00-00.000.log.gz", Numbered),
            ("app.log.old", Suffixed),
            ("app.log.gz", Suffixed),
            ("app-errors.log", Unrelated),
            ("app2.log", Unrelated),
        ] {
            assert_eq!(kinship(Path::new("/logs/app.log"), Path::new(name)), expected, "{name}");
        }
    }
}
