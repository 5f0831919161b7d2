//! Places in the log that can tell whether the store was rolled back past them.

use std::fmt;

use xxhash_rust::xxh3::xxh3_128;

use crate::commit::Commit;
use crate::{Error, Result, Table};

/// The digest of an entry, or of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(xxh3_128(bytes).to_le_bytes())
    }
}

/// A version, with its digest if that is known. As text it is the version, and then `-` and 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    /// The version.
    pub version: u64,
    pub(crate) digest: Option<Digest>,
}

impl Bookmark {
    /// A bookmark that trusts whatever history the version has.
    pub fn unchecked(version: u64) -> Self {
        Self { version, digest: None }
    }

    /// Reads a bookmark's text, or a plain version.
    pub fn parse(text: &str) -> Option<Self> {
        let Some((version, hex)) = text.split_once('-') else { return text.parse().ok().map(Self::unchecked) };
        let bits = u128::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 32)?;
        Some(Self { version: version.parse().ok()?, digest: Some(Digest(bits.to_be_bytes())) })
    }

    /// Whether the two give different digests. A digest that is not known contradicts nothing.
    pub(crate) fn contradicts(&self, digest: Option<Digest>) -> bool {
        self.digest.zip(digest).is_some_and(|(ours, theirs)| ours != theirs)
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.digest {
            Some(digest) => write!(f, "{}-{:032x}", self.version, u128::from_be_bytes(digest.0)),
            None => write!(f, "{}", self.version),
        }
    }
}

impl Table {
    /// The bookmark of a version that the table has had. It has no digest if trimming has left no trace of one.
    #[doc(hidden)]
    pub async fn bookmark(&self, version: u64) -> Result<Bookmark> {
        if version == 0 {
            return Ok(Bookmark::unchecked(0));
        }
        let digest = match self.entry_at(version).await {
            Ok(entry) => entry.commit.header.digest,
            // The first entry that is left still names the last that was trimmed.
            Err(error) if error.code() == "trimmed" => match self.entry_at(version + 1).await {
                Ok(next) => next.commit.previous,
                Err(error) if error.code() == "trimmed" => None,
                Err(error) => return Err(error),
            },
            Err(error) => return Err(error),
        };
        Ok(Bookmark { version, digest })
    }

    /// Fails with `rolled-back` if the bookmark has a digest, and is of a history that the store no longer has.
    #[doc(hidden)]
    pub async fn check_bookmark(&self, bookmark: Bookmark) -> Result<()> {
        if bookmark.digest.is_none() {
            return Ok(());
        }
        let is_lost = bookmark.version > self.version().await?
            || bookmark.contradicts(self.bookmark(bookmark.version).await?.digest);
        if is_lost { Err(self.lost_history(bookmark.version).await?) } else { Ok(()) }
    }

    /// Checks that a commit comes right after a bookmark. An entry of format 1 names no digest, and so passes.
    pub(crate) fn check_follows(&self, bookmark: Bookmark, commit: &Commit) -> Result<()> {
        if bookmark.contradicts(commit.previous) { Err(self.rolled_back(bookmark.version)) } else { Ok(()) }
    }

    pub(crate) fn rolled_back(&self, version: u64) -> Error {
        let cause = format!("the log of table {:?} does not go on from version {version} as it was read", self.name());
        let remedy = "read again from the start, and if that fails too, restore the table from a backup";
        Error::new("rolled-back", format!("{cause}: its store was rolled back, or it was made anew; {remedy}"))
    }
}
