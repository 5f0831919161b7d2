//! Converts between a commit and its entry in the log. It writes format 2, and reads formats 1 and 2.

use std::borrow::Cow;

use serde_bytes::Bytes;

use super::envelope::{self, Fault, Kind, Versioned};
use super::v2::{BodyPlace, Overflow, Packed, RecordGroup};
use super::{v1, v2};
use crate::commit::{Commit, Part, RefusedPart};
use crate::log::Digest;

/// The most bytes in one part of an overflow.
const MAX_PART_BYTES: usize = 4 << 20;
/// A body is cut into at most this many parts, unless they would be larger than [`MAX_PART_BYTES`].
const FEW_PARTS: usize = 4;

/// A commit, ready to be appended.
pub(crate) struct SealedEntry {
    pub version: u64,
    pub bytes: Vec<u8>,
    /// The body, if it must be stored beside the log first.
    pub overflow: Option<OverflowingBody>,
}

pub(crate) struct OverflowingBody {
    pub id: u64,
    pub bytes: Vec<u8>,
    pub part_bytes: usize,
}

/// An entry whose checksum has been checked, and whose body may be elsewhere.
pub(crate) struct OpenedEntry {
    /// If there is an overflow, this lacks all that is in its body.
    pub commit: Commit,
    /// Only a table's first entry has it.
    pub definition: Option<v1::Definition>,
    /// The blocks that hold the body, and the digest that it must have.
    pub overflow: Option<(Overflow, Digest)>,
}

fn encode_body(commit: &Commit) -> Vec<u8> {
    let parts = commit.parts.iter().map(|part| v2::Part { is_atomic: part.is_atomic, groups: Cow::from(&part.groups) });
    let refused_parts = commit.refused_parts.iter();
    envelope::encode(&v2::Body {
        parts: parts.collect(),
        refused_parts: refused_parts
            .map(|part| v2::RefusedPart { parts_before: part.parts_before, groups: Cow::from(&part.groups) })
            .collect(),
        metadata: commit.metadata.iter().map(|(key, value)| (*key, Bytes::new(value))).collect(),
        rejects: commit.rejects.iter().map(Into::into).collect(),
        deltas: Cow::Borrowed(&commit.deltas),
        schedule: Cow::Borrowed(&commit.schedule),
        adjustments: Cow::Borrowed(&commit.adjustments),
    })
}

/// Makes a commit's entry, and gives its header the entry's digest and size.
///
/// Only a table's first entry has a `definition`. A body of more than `max_body_bytes` overflows.
pub(crate) fn seal_entry(
    commit: &mut Commit,
    definition: Option<v1::Definition>,
    max_body_bytes: usize,
) -> SealedEntry {
    let body = encode_body(commit);
    let link = envelope::encode(&v2::Link {
        header: (&commit.header).into(),
        previous: commit.previous.map(|digest| digest.0),
        body_digest: Digest::of(&body).0,
        definition,
        latest: commit.latest,
        advance: commit.advance,
        is_checkpoint: commit.is_checkpoint,
        snapshot: commit.snapshot,
    });
    let seal = |body: BodyPlace<'_>| envelope::seal_v2(Kind::Commit, &v2::Entry { link: Bytes::new(&link), body });
    let (bytes, overflow) = if body.len() <= max_body_bytes {
        (seal(BodyPlace::Inline(Bytes::new(&body))), None)
    } else {
        let id = crate::random();
        let part_bytes = max_body_bytes.max(body.len().div_ceil(FEW_PARTS)).min(MAX_PART_BYTES);
        let overflow = Overflow { id, parts: body.len().div_ceil(part_bytes) as u64 };
        (seal(BodyPlace::Overflow(overflow)), Some(OverflowingBody { id, bytes: body, part_bytes }))
    };
    commit.header.digest = Some(Digest::of(&link));
    commit.header.entry_bytes = bytes.len();
    SealedEntry { version: commit.header.version, bytes, overflow }
}

/// Opens the entry that the log holds as `version`. It decompresses nothing.
pub(crate) fn open_entry(version: u64, bytes: &[u8]) -> Result<OpenedEntry, Fault> {
    let mut opened = match envelope::open_versioned(Kind::Commit, bytes)? {
        Versioned::V1(entry) => from_v1(entry, Digest::of(bytes)),
        Versioned::V2(entry) => from_v2(&entry)?,
    };
    opened.commit.header.entry_bytes = bytes.len();
    if opened.commit.header.version == version { Ok(opened) } else { Err(Fault::Damaged) }
}

fn from_v1(entry: v1::Entry<'_>, digest: Digest) -> OpenedEntry {
    let mut parts = Vec::new();
    for part in &entry.parts {
        let groups = part.runs.iter().map(|group| RecordGroup {
            parsed: Packed::plain(group.to_vec()),
            uuids: Vec::new(),
            texts: None,
        });
        parts.push(Part { is_atomic: part.is_atomic, groups: groups.collect() });
    }
    let mut commit = Commit {
        header: entry.header.into(),
        latest: entry.latest,
        parts,
        advance: entry.advance,
        metadata: entry.metadata.iter().map(|(key, value)| (*key, value.to_vec())).collect(),
        rejects: entry.rejects.into_iter().map(Into::into).collect(),
        deltas: Packed::plain(entry.deltas.to_vec()),
        is_checkpoint: entry.is_checkpoint,
        ..Commit::default()
    };
    commit.header.digest = Some(digest);
    OpenedEntry { commit, definition: entry.definition, overflow: None }
}

fn from_v2(entry: &v2::Entry<'_>) -> Result<OpenedEntry, Fault> {
    let link: v2::Link = postcard::from_bytes(entry.link).map_err(|_| Fault::Damaged)?;
    let mut commit = Commit {
        header: link.header.into(),
        previous: link.previous.map(Digest),
        latest: link.latest,
        advance: link.advance,
        is_checkpoint: link.is_checkpoint,
        snapshot: link.snapshot,
        ..Commit::default()
    };
    commit.header.digest = Some(Digest::of(entry.link));
    let body_digest = Digest(link.body_digest);
    let overflow = match entry.body {
        BodyPlace::Inline(body) => {
            fill_body(&mut commit, body, body_digest)?;
            None
        }
        BodyPlace::Overflow(overflow) => Some((overflow, body_digest)),
    };
    Ok(OpenedEntry { commit, definition: link.definition, overflow })
}

/// Gives a commit the contents of its encoded body, which must have this digest.
pub(crate) fn fill_body(commit: &mut Commit, bytes: &[u8], digest: Digest) -> Result<(), Fault> {
    if Digest::of(bytes) != digest {
        return Err(Fault::Damaged);
    }
    let body: v2::Body<'_> = postcard::from_bytes(bytes).map_err(|_| Fault::Damaged)?;
    for v2::Part { is_atomic, groups } in body.parts {
        commit.parts.push(Part { is_atomic, groups: groups.into_owned() });
    }
    for v2::RefusedPart { parts_before, groups } in body.refused_parts {
        commit.refused_parts.push(RefusedPart { parts_before, groups: groups.into_owned() });
    }
    commit.metadata = body.metadata.iter().map(|(key, value)| (*key, value.to_vec())).collect();
    commit.rejects = body.rejects.into_iter().map(Into::into).collect();
    commit.deltas = body.deltas.into_owned();
    commit.schedule = body.schedule.into_owned();
    commit.adjustments = body.adjustments.into_owned();
    Ok(())
}
