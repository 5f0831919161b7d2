//! What ties a table to another: a child to its parent, and the result of a rebuild or an erasure to the old table.

use std::collections::BTreeMap;

use retide_core::Time;
use serde::{Deserialize, Serialize};

/// The metadata key of a [`ParentPosition`].
pub(crate) const PARENT_POSITION: [u8; 16] = *b"parent position\0";
/// The metadata key of a [`Seal`].
pub(crate) const SEAL: [u8; 16] = *b"seal\0\0\0\0\0\0\0\0\0\0\0\0";
/// The metadata key that marks the commit which ended an erasure. It has no value.
pub(crate) const ERASURE: [u8; 16] = *b"erasure\0\0\0\0\0\0\0\0\0";

/// How far a child has read its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ParentPosition {
    /// The id in the parent's definition.
    pub uid: u64,
    pub version: u64,
    /// When the parent committed that version. Unlike its digest, that stays the same if the parent is rebuilt.
    pub committed_at: Time,
}

/// Ends the log of a table that was rebuilt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seal {
    /// The name that the table had until then.
    pub name: String,
    /// The topic of the table that has taken that name.
    pub successor: String,
    /// The versions whose advances the successor left out.
    pub skipped: Vec<u64>,
}

/// The names that rebuilds have moved, or are about to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Names {
    pub homes: BTreeMap<String, Home>,
    /// By the name of the table.
    pub rebuilds: BTreeMap<String, PendingRebuild>,
    /// The topics of the tables that erasures have replaced, until they are deleted.
    pub replaced: Vec<String>,
}

/// Where the table of a name is. That stays so after the table is dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Home {
    pub topic: String,
    /// If a rebuild made the table: its topic's id, and the version of the old table's seal.
    pub rebuilt: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingRebuild {
    /// The id of the old table's topic.
    pub source_id: u64,
    /// The topic of the new table.
    pub topic: String,
    /// The new table's job, as its definition has it.
    pub job: String,
    pub skipped: Vec<u64>,
    /// `None` for an erasure, which deletes the old table.
    pub keep_as: Option<String>,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Replaying,
    /// The old table may be sealed at any moment, so the new one must not be deleted.
    Swapping,
    /// The new table is being deleted.
    GivenUp,
    /// It is being given up in its swap. A seal may still come, until the old table has another commit.
    Fencing,
}

#[cfg(test)]
mod tests {
    use super::super::positions::{decode, encode};
    use super::*;

    #[track_caller]
    fn check<T: Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug>(value: T, golden: &[u8]) {
        assert_eq!(encode(&(), &value), golden);
        assert_eq!(decode(golden).ok(), Some(((), Some(value))));
    }

    #[test]
    fn each_type_has_its_golden_bytes() {
        check(ParentPosition { uid: 3, version: 4, committed_at: 5 }, &[2, 3, 4, 10]);
        check(Seal { name: "a".into(), successor: "b".into(), skipped: vec![7] }, b"\x02\x01a\x01b\x01\x07");
        let home = Home { topic: "b".into(), rebuilt: Some((8, 9)) };
        let (topic, job, keep_as) = ("d".into(), "e".into(), Some("f".into()));
        let pending = PendingRebuild { source_id: 6, topic, job, skipped: vec![7], keep_as, stage: Stage::Swapping };
        let (homes, rebuilds) = ([("a".into(), home)].into(), [("c".into(), pending)].into());
        let names = Names { homes, rebuilds, replaced: vec!["g".into()] };
        check(names, b"\x02\x01\x01a\x01b\x01\x08\x09\x01\x01c\x06\x01d\x01e\x01\x07\x01\x01f\x01\x01\x01g");
    }
}
