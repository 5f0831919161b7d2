//! Pointers, which lead to a file's position from a path alone, or from a record alone.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::identity::{Stored, bytes, key};
use super::position::Position;
use super::{FileInput, Look, Role, real_path};
use crate::Result;
use crate::commit::MetadataKey;
use crate::format::v2::positions::{self, FilePointer, KeptFormats};
use crate::source::Context;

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

/// The key of the pointer to the file that last had this first readable record.
fn last_alike(first_record: u64) -> MetadataKey {
    key(&[b"last alike", &first_record.to_le_bytes()])
}

async fn pointer(context: &Context<'_>, key: MetadataKey) -> Result<Option<FilePointer>> {
    let ((), pointer) = context.table.decode_metadata(context.table.metadata(&[key]).await?.as_ref())?;
    Ok(pointer)
}

/// Leads to the file that was last read at `path`.
pub(crate) async fn last_file_at(context: &Context<'_>, path: &Path) -> Result<Option<FilePointer>> {
    pointer(context, last_at(path)).await
}

/// The metadata which says that `path` led to `home`, a file with no record.
pub(crate) fn empty_file_at(context: &Context<'_>, path: &Path, home: &Path, look: Look) -> (MetadataKey, Vec<u8>) {
    (last_at(path), positions::encode(&(), &FilePointer::without_records(context, home, look)))
}

fn flags_digest(context: &Context<'_>) -> u64 {
    xxh3_64(context.options.to_json().as_bytes())
}

impl FilePointer {
    fn without_records(context: &Context<'_>, home: &Path, look: Look) -> Self {
        let Look { inode, created, length, modified } = look;
        let path = home.to_string_lossy().into_owned();
        let flags = flags_digest(context);
        Self { key: None, path, first_record: None, scope: None, flags, inode, created, length, modified }
    }

    pub fn look(&self) -> Look {
        Look { inode: self.inode, created: self.created, length: self.length, modified: self.modified }
    }

    /// Whether a file with this look is the one that it leads to, which was then read with other input flags.
    pub fn had_other_flags(&self, context: &Context<'_>, look: Look) -> bool {
        self.flags != flags_digest(context) && self.look().is_same_file(look) && look.length >= self.length
    }
}

/// What the table has had before a file.
#[derive(Default)]
pub(super) struct Precedents {
    /// The formats of the log that it continues.
    pub formats: KeptFormats,
    /// The digests of records that other files began or ended with, and the paths of those files.
    pub records: Vec<(u64, String)>,
    /// Whether this very file was last read with other input flags.
    pub had_other_flags: bool,
    /// Whether the pointer at its path must be stored, even if the file has nothing new.
    pub lacks_pointer: bool,
    /// Whether that pointer is to a file that can be known by a record. A file that cannot must not replace it, since
    /// the files that come later could then not be shown to be rotated ones.
    pub has_known_file: bool,
}

impl FileInput {
    /// Whether it is a content that its path had before, and that another has replaced since. With ids, its records
    /// then count again, since they undo that one's corrections.
    pub(super) async fn undoes_a_later_file(&self, context: &Context<'_>) -> Result<bool> {
        let is_superseded = self.open.as_ref().is_some_and(|open| open.is_superseded());
        if context.table.job().id.is_none() || !self.has_path() || is_superseded {
            return Ok(false);
        }
        let own_key = self.key_at(&self.home);
        let Some(last) = last_file_at(context, &self.named_path).await? else { return Ok(false) };
        let is_in_its_place = last.path == self.home.to_string_lossy() && last.scope == self.first.scope;
        let Some(last_key) = last.key.filter(|key| is_in_its_place && *key != own_key) else { return Ok(false) };
        let own = context.table.metadata(&[own_key]).await?;
        let later = context.table.metadata(&[last_key]).await?;
        Ok(own.zip(later).is_some_and(|(own, later)| own.version < later.version))
    }

    /// The pointers to a position of this file, which is stored under `key`.
    pub(super) fn pointers(
        &self,
        context: &Context<'_>,
        key: MetadataKey,
        position: &Position,
        is_last_at_path: bool,
    ) -> Vec<(MetadataKey, Vec<u8>)> {
        let first_record = position.first_record();
        let pointer = FilePointer {
            key: Some(key),
            first_record,
            scope: self.first.scope,
            ..FilePointer::without_records(context, &self.home, self.look)
        };
        let mut keys = vec![last_of_all()];
        keys.extend(first_record.map(last_alike));
        if is_last_at_path {
            keys.push(last_at(&self.named_path));
        }
        keys.into_iter().map(|key| (key, positions::encode(&(), &pointer))).collect()
    }

    pub(super) async fn precedents(&self, context: &Context<'_>) -> Result<Precedents> {
        let mut precedents = Precedents::default();
        let last_here = last_file_at(context, &self.named_path).await?;
        if self.has_path() {
            let last = last_here.as_ref();
            precedents.had_other_flags =
                last.is_some_and(|last| last.key.is_some() && last.had_other_flags(context, self.look));
            precedents.has_known_file = last.is_some_and(|last| last.first_record.is_some());
            // The sheets of a workbook share one pointer.
            let is_pointed_to = last.is_some_and(|last| {
                let is_own = last.key == Some(self.key_at(&self.home)) || last.scope != self.first.scope;
                is_own && last.look().is_same_file(self.look)
            });
            precedents.lacks_pointer = !is_pointed_to && (self.first.readable.is_some() || !precedents.has_known_file);
        }

        // A file that is saved anew may come from anywhere, but the files of one log have one writer.
        let is_log = context.follows || matches!(self.role, Role::Rotated);
        if let Some(key) = last_here.as_ref().and_then(|last| last.key).filter(|_| is_log)
            && let Some(stored) = Stored::under(context, &[key]).await?
        {
            precedents.formats = stored.position.details.formats;
        }

        // With ids, a record that comes again does no harm.
        if context.table.job().id.is_none() {
            let mut earlier_files = Vec::from_iter(last_here);
            for key in self.first.readable.map(last_alike).into_iter().chain([last_of_all()]) {
                earlier_files.extend(pointer(context, key).await?);
            }
            for FilePointer { key, path, scope, .. } in earlier_files {
                let Some(key) = key.filter(|_| scope == self.first.scope) else { continue };
                let ends = Stored::under(context, &[key]).await?.and_then(|stored| stored.position.details.ends);
                precedents.records.extend(ends.into_iter().flatten().map(|end| (end, path.clone())));
            }
        }
        Ok(precedents)
    }
}
