//! Works out which of the table's positions is that of a file.
//!
//! A file's own keys are made of its first record, together with its path or its inode. So it is still known after it
//! has grown or been renamed. A copy that rotation or compression has made has neither of those, so each position is
//! also stored under a **content key**, which is made of the directory and the first readable record. Two files can
//! start alike, so a copy goes on from such a position only if it **reaches** it: it has that many records, with the
//! same digest.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use xxhash_rust::xxh3::xxh3_128;

use super::position::{Comparison, Position};
use super::rotated::{is_akin, is_made_of};
use super::{FileInput, Role};
use crate::commit::{Metadata, MetadataKey};
use crate::format::envelope;
use crate::source::{Context, Identity, Start};
use crate::{Result, busy};

pub(super) fn key(parts: &[&[u8]]) -> MetadataKey {
    xxh3_128(&parts.join(&0)).to_le_bytes()
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

/// A position that the table has.
pub(super) struct Stored {
    pub metadata: Metadata,
    pub position: Position,
}

impl Stored {
    /// The newest under any of these keys.
    pub async fn under(context: &Context<'_>, keys: &[MetadataKey]) -> Result<Option<Self>> {
        let Some(metadata) = context.table.metadata(keys).await? else { return Ok(None) };
        Ok(Some(Self { position: Position::decode(context, Some(&metadata))?, metadata }))
    }

    fn home(&self) -> &Path {
        Path::new(&self.position.details.home)
    }
}

/// What the table knows of a file that is about to be read.
pub(super) struct Recognition {
    pub identity: Identity,
    /// The path that its records were first written under.
    pub home: String,
    /// Whether it goes on from the position of another file, which its own keys do not have yet.
    pub has_adopted: bool,
}

/// How a file compares with a position.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    #[default]
    Differs,
    /// It ends sooner, and is the same as far as can be told.
    FallsShort,
    EndsThere,
    GoesOn,
}

impl Reach {
    pub(super) fn is_reached(self) -> bool {
        matches!(self, Self::EndsThere | Self::GoesOn)
    }
}

/// What the table knows of a file that was found beside a path.
#[derive(Default)]
pub(crate) struct Survey {
    /// The furthest position that it reaches, with its key.
    furthest: Option<(MetadataKey, Stored)>,
    /// How it compares with that position, or else with that of the file at the path that started as it does.
    pub reach: Reach,
    /// Whether it reaches a position that has a readable record. Many files start with the same line of units.
    pub is_known: bool,
    /// Whether that position is of a file that had the path.
    pub had_path: bool,
    /// Whether the table has had a file at the path with the same first readable record.
    pub starts_as_known: bool,
    /// Whether this very file has been read, and not only a file that it is a copy of.
    pub has_own_position: bool,
}

impl FileInput {
    /// A key that is only that of files with the same scope. Without a scope, it is as in format 1.
    pub(super) fn scoped_key(&self, parts: &[&[u8]]) -> MetadataKey {
        let scope = self.first.scope.map(u64::to_le_bytes);
        let mut parts = parts.to_vec();
        parts.extend(scope.as_ref().map(|scope| &scope[..]));
        key(&parts)
    }

    pub(super) fn key_at(&self, path: &Path) -> MetadataKey {
        self.scoped_key(&[b"path", bytes(path), &self.first.text])
    }

    fn inode_key(&self) -> Option<MetadataKey> {
        self.look.inode.map(|inode| self.scoped_key(&[b"node", &envelope::encode(&inode), &self.first.text]))
    }

    /// A first record with no line break may still grow, and the file would then have other keys. So its position is
    /// also stored under the path alone.
    fn unterminated_key(&self) -> MetadataKey {
        self.scoped_key(&[b"open", bytes(&self.home)])
    }

    pub(super) fn content_key(&self, first_readable: u64) -> MetadataKey {
        let directory = self.home.parent().unwrap_or(&self.home);
        self.scoped_key(&[b"content", bytes(directory), &first_readable.to_le_bytes()])
    }

    /// Whether it is still the file at its path. A later file there may start with the same record, and then has the
    /// same key.
    pub(super) fn has_path(&self) -> bool {
        matches!(self.role, Role::Named { .. }) && !self.state.has_successor.load(SeqCst)
    }

    fn is_home_of(&self, stored: &Stored) -> bool {
        stored.position.details.home == self.home.to_string_lossy()
    }

    pub(super) async fn recognise(&self, context: &Context<'_>) -> Result<Recognition> {
        match self.role {
            Role::Named { .. } => self.recognise_named(context).await,
            Role::Rotated => self.recognise_rotated(context).await,
        }
    }

    async fn recognise_named(&self, context: &Context<'_>) -> Result<Recognition> {
        let has_path = self.has_path();
        let mut keys = Vec::new();
        if has_path || self.look.inode.is_none() {
            keys.push(self.key_at(&self.home));
        }
        keys.extend(self.inode_key());
        if has_path && self.first.is_unterminated {
            keys.push(self.unterminated_key());
        }
        let mut start = Stored::under(context, &keys).await?;
        let replaces = start.as_ref().map(|own| own.metadata.version);
        if start.is_none() && has_path {
            // A workbook had no scope while it had only one sheet.
            let unscoped = key(&[b"path", bytes(&self.home), &self.first.text]);
            start = Stored::under(context, &[self.unterminated_key(), unscoped]).await?;
        }

        let mut has_adopted = false;
        if self.undoes_a_later_file(context).await? {
            start = None;
        } else if let Some(other) = self.other_form(context, start.as_ref()).await? {
            start = Some(other);
            has_adopted = true;
        }
        let original = start.as_ref().map(Stored::home).filter(|original| is_made_of(original, &self.home));
        let home = original.unwrap_or(&self.home).to_string_lossy().into_owned();
        let start = Start { replaces, position: start.map(|start| start.metadata) };
        Ok(Recognition { identity: Identity { keys, start: Some(start) }, home, has_adopted })
    }

    /// The position of its original, or of a copy of it, if it reaches that and reaches no `own` one that is further.
    async fn other_form(&self, context: &Context<'_>, own: Option<&Stored>) -> Result<Option<Stored>> {
        let Some(first) = self.first.readable else { return Ok(None) };
        let Some(other) = Stored::under(context, &[self.content_key(first)]).await? else { return Ok(None) };
        let is_related =
            if self.is_home_of(&other) { other.position.details.is_copy } else { is_made_of(other.home(), &self.home) };
        let is_own = own.is_some_and(|own| own.position.count == other.position.count);
        if !is_related || is_own || !self.reach(context, &other.position)?.is_reached() {
            return Ok(None);
        }
        if let Some(own) = own.filter(|own| own.position.records() > other.position.records())
            && self.reach(context, &own.position)?.is_reached()
        {
            return Ok(None);
        }
        Ok(Some(other))
    }

    fn rotated_key(&self) -> MetadataKey {
        self.inode_key().unwrap_or_else(|| self.key_at(&self.path))
    }

    async fn recognise_rotated(&self, context: &Context<'_>) -> Result<Recognition> {
        let mut keys = vec![self.rotated_key()];
        // This comes first, so that a commit that another process makes during the survey overtakes this one.
        let mut replaces = context.table.metadata(&keys).await?.map(|own| own.version);
        let furthest = self.survey(context).await?.furthest;
        // Another process may still be reading the original, and the two must not both go on.
        if let Some((key, stored)) = furthest.as_ref().filter(|(key, _)| *key == self.key_at(&self.home)) {
            keys.push(*key);
            replaces = replaces.max(Some(stored.metadata.version));
        }
        let start = Start { replaces, position: furthest.map(|(_, stored)| stored.metadata) };
        let home = self.home.to_string_lossy().into_owned();
        Ok(Recognition { identity: Identity { keys, start: Some(start) }, home, has_adopted: false })
    }

    /// Compares a file that was found beside a path with every position that may be its own.
    pub async fn survey(&self, context: &Context<'_>) -> Result<Survey> {
        let content_key = self.first.readable.map(|first| self.content_key(first));
        let keys = [self.key_at(&self.home), self.rotated_key(), self.key_at(&self.path), self.unterminated_key()];
        let mut survey = Survey::default();
        let mut candidates = Vec::new();
        for key in keys.into_iter().chain(content_key) {
            let Some(stored) = Stored::under(context, &[key]).await? else { continue };
            survey.has_own_position |= key == self.rotated_key();
            if Some(key) == content_key {
                survey.starts_as_known = self.is_home_of(&stored);
                if !survey.starts_as_known && !is_akin(&self.home, stored.home()) {
                    continue;
                }
            }
            candidates.push((key, stored));
        }
        candidates.sort_by_key(|(_, stored)| Reverse(stored.position.records()));
        for (key, stored) in candidates {
            let reach = self.reach(context, &stored.position)?;
            if reach == Reach::FallsShort && Some(key) == content_key && survey.starts_as_known {
                survey.reach = reach;
                break;
            }
            if reach.is_reached() {
                survey.reach = reach;
                survey.is_known = stored.position.details.ends.is_some();
                survey.had_path = survey.is_known && self.is_home_of(&stored);
                survey.furthest = Some((key, stored));
                break;
            }
        }
        Ok(survey)
    }

    pub(super) fn reach(&self, context: &Context<'_>, stored: &Position) -> Result<Reach> {
        let plan = context.table.0.compiled.plan_for(&context.options)?;
        let mut reader = self.reader(&plan, &stored.details.formats, None);
        let mut position = Position::default();
        while let Some(mut slice) = busy(true, || self.next_slice(&mut reader))? {
            match position.skip_to(stored, &mut slice) {
                Comparison::Differs => return Ok(Reach::Differs),
                Comparison::Shorter => return Ok(Reach::FallsShort),
                Comparison::Same if slice.len() == 0 => {}
                Comparison::Same | Comparison::LastLineGrew(_) => return Ok(Reach::GoesOn),
            }
        }
        Ok(if position.records() < stored.records() { Reach::FallsShort } else { Reach::EndsThere })
    }
}
