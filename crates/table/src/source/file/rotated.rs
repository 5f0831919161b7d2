//! Finds the files that rotation has made of a file, by their names in its directory.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Look, OpenFile};

/// The endings that compression adds to a name. Only the first two can be read, and a reject names the others.
const COMPRESSED: [&str; 6] = [".gz", ".zst", ".bz2", ".xz", ".lz4", ".zip"];
/// How often a directory is listed again because it changed while its files were being opened.
const MAX_LISTINGS: usize = 20;
/// A counter has at most this many digits, and a date has at least a year and a month. `2025` could be either.
const COUNTER_DIGITS: usize = 3;
const DATE_DIGITS: usize = 6;

/// How surely a name is that of a rotated file, for an original named `app.log`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kinship {
    /// `app.log.1`, `app.log.2.gz` or `app.log-20260301`.
    Rotated,
    /// `app.1.log` or `app-2026-03-01.log.gz`. People also give such names to files that were never rotated.
    Numbered,
    /// Its name lies between those of two files that a symbolic link has led to.
    Between,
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
    pub rank: Option<Rank>,
}

impl Neighbour {
    pub fn may_be_rotated(&self) -> bool {
        matches!(self.kinship, Kinship::Rotated | Kinship::Numbered | Kinship::Between)
    }
}

/// The place of a name in the order of rotation. Only names of one pattern can be compared.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Rank {
    /// The kinship of the name, and its stamp with the digits hidden.
    pattern: (Kinship, String),
    /// It is higher for a later file.
    order: i128,
}

impl Rank {
    /// Dates go up. Counters are taken to go down, as those of logrotate do. Some programs count up, but by its name
    /// their next file cannot be told from an old one.
    fn of(kinship: Kinship, stamp: &str) -> Option<Self> {
        let digits: String = stamp.chars().filter(char::is_ascii_digit).collect();
        let number: i128 = digits.parse().ok()?;
        if digits.len() <= COUNTER_DIGITS {
            let separator = stamp.strip_suffix(&digits)?;
            return Some(Self { pattern: (kinship, separator.into()), order: -number });
        }
        (digits.len() >= DATE_DIGITS).then(|| Self { pattern: (kinship, without_digits(stamp)), order: number })
    }

    /// How far it comes after the latest of those `others` that have its pattern, if it does.
    pub fn steps_after(&self, others: &[Self]) -> Option<i128> {
        let latest = others.iter().filter(|other| other.pattern == self.pattern).map(|other| other.order).max()?;
        Some(self.order - latest).filter(|steps| *steps > 0)
    }
}

fn without_digits(text: &str) -> String {
    text.replace(|character: char| character.is_ascii_digit(), "0")
}

/// Whether two paths are in one directory, and their names differ only in their digits.
pub(crate) fn are_in_series(one: &Path, other: &Path) -> bool {
    let pattern = |path: &Path| without_digits(without_compression(&path.to_string_lossy()));
    one.parent() == other.parent() && pattern(one) == pattern(other)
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

/// What the name of `other` says of it.
fn kinship(original: &Path, other: &Path) -> (Kinship, Option<Rank>) {
    let [original, other] = [original, other].map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let other = without_compression(&other);
    let (stem, extension) = original.split_at(original.rfind('.').unwrap_or(original.len()));
    let suffix = other.strip_prefix(&*original);
    let infix = other.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension));
    match (suffix, infix) {
        (Some(stamp), _) if is_stamp(stamp) => (Kinship::Rotated, Rank::of(Kinship::Rotated, stamp)),
        (_, Some(stamp)) if is_stamp(stamp) => (Kinship::Numbered, Rank::of(Kinship::Numbered, stamp)),
        (Some(_), _) => (Kinship::Suffixed, None),
        (None, _) => (Kinship::Unrelated, None),
    }
}

/// Whether `other` is beside `original`, and its name is that of the original with something added.
pub(super) fn is_akin(original: &Path, other: &Path) -> bool {
    original.parent() == other.parent() && kinship(original, other).0 != Kinship::Unrelated
}

/// Whether `other` is beside `original`, and its name says that rotation or compression made it of that.
pub(super) fn is_made_of(original: &Path, other: &Path) -> bool {
    is_akin(original, other) && (kinship(original, other).0 == Kinship::Rotated || is_compressed(other))
}

/// The files beside `original` whose names are akin to its own, or that have this `inode`. The oldest is first.
///
/// `successor` is where the next file was written, which is elsewhere if a symbolic link has been moved.
pub(super) fn neighbours(original: &Path, successor: &Path, inode: Option<[u64; 2]>) -> io::Result<Vec<Neighbour>> {
    let mut found = Vec::new();
    for entry in original.parent().unwrap_or(original).read_dir()? {
        let path = entry?.path();
        let (mut kinship, rank) = kinship(original, &path);
        let is_between = (original < path.as_path()) == (path.as_path() < successor) && original != successor;
        if kinship == Kinship::Unrelated && is_between && are_in_series(original, &path) {
            kinship = Kinship::Between;
        }
        if path == successor || (kinship == Kinship::Unrelated && inode.is_none()) {
            continue;
        }
        let look = match path.symlink_metadata() {
            Ok(metadata) if metadata.is_file() => Look::of(&metadata),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => continue,
        };
        if kinship != Kinship::Unrelated || look.inode == inode {
            found.push(Neighbour { path, look, kinship, rank });
        }
    }
    // While a file is being compressed, both forms are there, and only the plain one is whole.
    let paths: Vec<PathBuf> = found.iter().map(|neighbour| neighbour.path.clone()).collect();
    found.retain(|neighbour| !is_compressed(&neighbour.path) || !paths.contains(&neighbour.path.with_extension("")));
    found.sort_by_key(|neighbour| (neighbour.look.modified, Reverse(neighbour.path.clone())));
    Ok(found)
}

/// Opens those [`neighbours`] that are wanted. A rotation may be renaming them at that very moment.
pub(crate) fn open_neighbours(
    original: &Path,
    successor: &Path,
    inode: Option<[u64; 2]>,
    is_wanted: impl Fn(Look) -> bool,
) -> io::Result<Vec<(Neighbour, io::Result<Arc<OpenFile>>)>> {
    let list = || {
        let mut found = neighbours(original, successor, inode)?;
        found.retain(|neighbour| is_wanted(neighbour.look));
        io::Result::Ok(found)
    };
    let names =
        |found: &[Neighbour]| -> Vec<_> { found.iter().map(|one| (one.path.clone(), one.look.inode)).collect() };
    let mut listed = list()?;
    let mut listings = 1;
    loop {
        let files: Vec<_> = listed.iter().map(|neighbour| OpenFile::open(&neighbour.path).map(Arc::new)).collect();
        let again = list()?;
        listings += 1;
        if names(&again) == names(&listed) || listings == MAX_LISTINGS {
            return Ok(listed.into_iter().zip(files).collect());
        }
        listed = again;
    }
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
            assert_eq!(kinship(Path::new("/logs/app.log"), Path::new(name)).0, expected, "{name}");
        }
    }

    #[test]
    fn only_names_of_one_pattern_have_an_order() {
        for (last, other, is_after) in [
            ("app.log.2.gz", "app.log.1", true),
            ("app.log.10", "app.log.9", true),
            ("app.log.1", "app.log.2.gz", false),
            ("app.log.2", "app.log-1", false),
            ("app.log.2", "app.1.log", false),
            ("app-2026-03-01.log.gz", "app-2026-03-02.log", true),
            ("app-2026-03-02.log", "app-2026-03-01.log", false),
            ("app-2026-03.log", "app-2026-03-02.log", false),
            ("app-1.log", "app-2025.log", false),
            ("app-2024.log", "app-2025.log", false),
        ] {
            let rank = |name| kinship(Path::new("/logs/app.log"), Path::new(name)).1;
            let steps = rank(other).and_then(|other| other.steps_after(rank(last).as_slice()));
            assert_eq!(steps.is_some(), is_after, "{last} {other}");
        }
    }
}
