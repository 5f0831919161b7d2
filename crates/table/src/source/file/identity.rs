//! Works out which of the table's positions is that of a file.
//!
//! A file's own keys are made of its first record, together with its path or its inode. So it is still known after it
//! has grown or been renamed. A copy that rotation or compression has made has neither of those. It **adopts** the key
//! of its original, but only once its records have been compared with that position, since two files can start alike.
//!
//! **Pointers** lead to a position from a path alone, or from a record alone.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use xxhash_rust::xxh3::xxh3_128;

use super::position::{Comparison, Position};
use super::rotated::is_made_of;
use super::{FileInput, Role, real_path};
use crate::commit::MetadataKey;
use crate::format::envelope;
use crate::format::v2::positions::{self, FilePointer, KeptFormats};
use crate::source::{Context, Identity};
use crate::{Result, busy};

fn key(parts: &[&[u8]]) -> MetadataKey {
    xxh3_128(&parts.join(&0)).to_le_bytes()
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

/// The key of the pointer to the file that was last read at `path`. It holds if `path` is a link that is moved.
fn last_at(path: &Path) -> MetadataKey {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let directory = real_path(absolute.parent().unwrap_or(&absolute));
    key(&[b"last at", bytes(&directory.join(path.file_name().unwrap_or_default()))])
}

/// The key of the pointer to the file that was read last.
fn last_of_all() -> MetadataKey {
    key(&[b"last of all"])
}

/// Leads to the file that was last read at `path`.
pub(crate) async fn last_file_at(context: &Context<'_>, path: &Path) -> Result<Option<FilePointer>> {
    pointer(context, last_at(path)).await
}

async fn pointer(context: &Context<'_>, key: MetadataKey) -> Result<Option<FilePointer>> {
    let ((), pointer) = context.table.decode_metadata(context.table.metadata(&[key]).await?.as_ref())?;
    Ok(pointer)
}

async fn position(context: &Context<'_>, keys: &[MetadataKey]) -> Result<Option<Position>> {
    let stored = context.table.metadata(keys).await?;
    stored.map(|stored| Position::decode(context, Some(&stored))).transpose()
}

/// What the table knows of a file.
pub(super) struct Recognition {
    pub identity: Identity,
    /// Whether it shares a position with another file, which it must not start again.
    pub has_adopted: bool,
    /// Whether it is known to have nothing that the table should have.
    pub has_nothing_new: bool,
}

/// The position of another file, which has the same records as far as both go.
struct Original {
    key: MetadataKey,
    path: String,
    /// Whether the file may have records after this position.
    is_behind: bool,
    /// Whether the file's own keys have no position in it that is further.
    is_furthest: bool,
}

/// What the table has had before a file that is new to it.
#[derive(Default)]
pub(super) struct Precedents {
    /// The formats of the log that it continues.
    pub formats: KeptFormats,
    /// The digests of records that other files began or ended with, and the paths of those files.
    pub records: Vec<(u64, String)>,
}

impl FileInput {
    fn key_at(&self, path: &Path) -> MetadataKey {
        key(&[b"path", bytes(path), &self.first.text])
    }

    /// The key of the pointer to the file that last had the same first readable record.
    fn last_alike(&self) -> Option<MetadataKey> {
        self.first.readable.as_ref().map(|text| key(&[b"last alike", text]))
    }

    pub(super) async fn recognise(&self, context: &Context<'_>) -> Result<Recognition> {
        let home_key = self.key_at(&self.home);
        // Once another file has its path, that one may start with the same record, and then has the same key.
        let has_path = matches!(self.role, Role::Named { .. }) && !self.state.has_successor.load(SeqCst);
        let inode_key = self.look.inode.map(|inode| key(&[b"node", &envelope::encode(&inode), &self.first.text]));
        let mut keys: Vec<MetadataKey> = has_path.then_some(home_key).into_iter().chain(inode_key).collect();
        if keys.is_empty() {
            keys.push(self.key_at(&self.path));
        }
        let own_position = position(context, &keys).await?;
        let original = self.find_original(context, &keys, own_position.as_ref()).await?;
        // If the table has had nothing under its home, this file stands for the one that was there.
        let takes_home = !has_path && original.is_none() && position(context, &[home_key]).await?.is_none();
        self.state.is_recognised.store(original.is_some() || takes_home, SeqCst);

        let is_wanted = match self.role {
            Role::Named { .. } => true,
            Role::Rotated { may_be_new, is_missing } => {
                may_be_new || (is_missing && takes_home) || own_position.is_some()
            }
        };
        let has_adopted = original.is_some();
        let has_nothing_new = original.as_ref().map_or(!is_wanted, |original| !original.is_behind);
        let mut identity = Identity::default();
        let mut path = self.home.to_string_lossy().into_owned();
        if let Some(original) = original {
            keys.insert(0, original.key);
            identity.resumes_from = original.is_furthest.then_some(original.key);
            path = original.path;
        } else if takes_home {
            keys.insert(0, home_key);
        }
        self.state.is_last_at_home.store(keys[0] == home_key, SeqCst);
        identity.pointers = self.pointers(keys[0], path, has_path);
        // A first record with no line break may still grow, and the file would then have other keys. So its position
        // is also stored under the path alone.
        identity.fallback = has_path.then(|| key(&[b"open", bytes(&self.home)]));
        keys.extend(identity.fallback.filter(|_| self.first.is_unterminated));
        identity.keys = keys;
        Ok(Recognition { identity, has_adopted, has_nothing_new })
    }

    /// Looks for a position under another key than its own, that has the same records.
    async fn find_original(
        &self,
        context: &Context<'_>,
        own_keys: &[MetadataKey],
        own_position: Option<&Position>,
    ) -> Result<Option<Original>> {
        let home = self.home.to_string_lossy();
        let mut candidates = vec![(self.key_at(&self.home), home.to_string())];
        if let Some(alike) = self.last_alike()
            && let Some(found) = pointer(context, alike).await?
            && (found.path == home || is_made_of(Path::new(&found.path), &self.path))
        {
            candidates.push((found.key, found.path));
        }
        candidates.retain(|(key, _)| !own_keys.contains(key));
        for (key, path) in candidates {
            let Some(stored) = position(context, &[key]).await? else { continue };
            let Some(is_behind) = self.has_more_than(context, &stored)? else { continue };
            let is_furthest = match own_position.filter(|own| own.records() > stored.records()) {
                Some(own) => self.has_more_than(context, own)?.is_none(),
                None => true,
            };
            return Ok(Some(Original { key, path, is_behind, is_furthest }));
        }
        Ok(None)
    }

    fn pointers(&self, key: MetadataKey, path: String, has_path: bool) -> Vec<(MetadataKey, Vec<u8>)> {
        if self.first.is_unterminated {
            return Vec::new();
        }
        let look = self.look;
        let first_record = self.first.digest();
        let pointer =
            FilePointer { key, path, first_record, inode: look.inode, length: look.length, modified: look.modified };
        let mut keys = vec![last_of_all()];
        keys.extend(self.last_alike());
        if has_path {
            keys.push(last_at(&self.named_path));
        }
        keys.into_iter().map(|key| (key, positions::encode(&(), &pointer))).collect()
    }

    /// Whether the file has records after those of the position `stored`. `None` if it is another file.
    fn has_more_than(&self, context: &Context<'_>, stored: &Position) -> Result<Option<bool>> {
        let plan = context.table.0.compiled.plan_for(&context.options)?;
        let mut reader = self.reader(&plan, &stored.details.formats, None);
        let mut position = Position::default();
        while let Some(mut slice) = busy(true, || self.next_slice(&mut reader))? {
            match position.skip_to(stored, &mut slice) {
                Comparison::Differs => return Ok(None),
                Comparison::Shorter => break,
                Comparison::Same if slice.len() == 0 => {}
                Comparison::Same | Comparison::LastLineGrew(_) => return Ok(Some(true)),
            }
        }
        Ok(Some(false))
    }

    pub(super) async fn precedents(&self, context: &Context<'_>) -> Result<Precedents> {
        let mut precedents = Precedents::default();
        let last_here = last_at(&self.named_path);
        let mut keys = vec![last_here];
        // With ids, a record that comes again does no harm.
        let counts_repeats = context.table.job().id.is_none();
        if counts_repeats {
            keys.extend(self.last_alike());
            keys.push(last_of_all());
        }
        // A file that is saved anew may come from anywhere, but the files of one log have one writer.
        let is_log = context.follows || matches!(self.role, Role::Rotated { .. });
        for key in keys {
            let Some(pointer) = pointer(context, key).await? else { continue };
            let Some(Position { details, .. }) = position(context, &[pointer.key]).await? else { continue };
            if counts_repeats {
                precedents.records.extend(details.ends.into_iter().flatten().map(|end| (end, pointer.path.clone())));
            }
            if is_log && key == last_here {
                precedents.formats = details.formats;
            }
        }
        Ok(precedents)
    }
}
