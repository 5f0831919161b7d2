//! What format 2 adds to the positions of sources.
//!
//! A position is the value of format 1, then the byte 2, and then its details. So a position of format 1 is read as
//! one with no details. A value that format 1 did not have starts at that byte.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::format::envelope::{self, Fault};

const FORMAT: u8 = 2;

/// The choices between two readings that a source's records have settled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeptFormats {
    /// Whether its dates start with the day.
    pub is_day_first: Option<bool>,
    /// Whether each of the engine's inputs has a decimal comma.
    pub decimal_commas: Vec<Option<bool>>,
}

/// It follows a [`FilePosition`](crate::format::v1::FilePosition).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileDetails {
    /// The low half of the position's digest after 1, 2, 4, 8 and so on records. They tell a file that is only
    /// shorter from one that has other records.
    pub landmarks: Vec<u32>,
    /// The XXH3-64 of the first and of the last readable record.
    pub ends: Option<[u64; 2]>,
    pub formats: KeptFormats,
    /// The path that its records were first written under.
    pub home: String,
    /// Whether they were last read from a rotated or compressed form of that file.
    pub is_copy: bool,
}

/// Leads to the position of a file that may no longer be found by its own keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FilePointer {
    /// A key of the file's position. `None` if it had no record.
    pub key: Option<[u8; 16]>,
    /// The path that the file was written under.
    pub path: String,
    /// The XXH3-64 of its first readable record, if it had one that was complete.
    pub first_record: Option<u64>,
    /// The digest of the sheet, the list of records and the partition that it was read as, if any.
    pub scope: Option<u64>,
    /// The digest of the input flags that it was read with.
    pub flags: u64,
    /// Its device and inode, when it was created, its length and when it was modified, all as of when it was opened.
    pub inode: Option<[u64; 2]>,
    pub created: Option<u64>,
    pub length: u64,
    /// In nanoseconds since 1970.
    pub modified: u64,
}

/// It follows the ranges of a Redis stream, and says how the stream looked when it was last read.
#[cfg(feature = "redis")]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamDetails {
    /// The digest of the first entry that was ever added to it, if that was seen.
    pub origin: Option<u64>,
    /// The id of the newest entry that had been added.
    pub last: (u64, u64),
    /// How many entries had been added, and how many of them were gone.
    pub added_and_removed: Option<(u64, u64)>,
    /// Whether it was gone, and a reject has said so.
    pub is_missing: bool,
    /// Whether its entries are Debezium's change events.
    pub is_debezium: bool,
    pub formats: KeptFormats,
}

/// Encodes a value of format 1, which is `()` if there is none, with its details.
pub(crate) fn encode(base: &impl Serialize, details: &impl Serialize) -> Vec<u8> {
    envelope::encode(&(base, FORMAT, details))
}

/// Reads what [`encode`] wrote, or a value of format 1.
pub(crate) fn decode<B: DeserializeOwned, D: DeserializeOwned>(bytes: &[u8]) -> Result<(B, Option<D>), Fault> {
    let (base, rest) = postcard::take_from_bytes(bytes).map_err(|_| Fault::Damaged)?;
    match rest {
        [] => Ok((base, None)),
        [FORMAT, details @ ..] => Ok((base, Some(postcard::from_bytes(details).map_err(|_| Fault::Damaged)?))),
        [format, ..] if *format > FORMAT => Err(Fault::Newer(*format)),
        _ => Err(Fault::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::v1::FilePosition;

    #[track_caller]
    fn check<D: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(details: D, golden: &[u8]) {
        assert_eq!(encode(&(), &details), golden);
        assert_eq!(decode(golden).ok(), Some(((), Some(details))));
    }

    #[test]
    fn each_type_has_its_golden_bytes() {
        let formats = KeptFormats { is_day_first: Some(true), decimal_commas: vec![None, Some(false)] };
        check(formats.decimal_commas.clone(), &[2, 2, 0, 1, 0]);
        let file = FileDetails {
            landmarks: vec![3, 300],
            ends: Some([4, 5]),
            formats: formats.clone(),
            home: "/a".into(),
            is_copy: true,
        };
        check(file, &[2, 2, 3, 172, 2, 1, 4, 5, 1, 1, 2, 0, 1, 0, 2, b'/', b'a', 1]);
        let pointer = FilePointer {
            key: Some([7; 16]),
            path: "/a".into(),
            first_record: Some(8),
            scope: Some(9),
            flags: 10,
            created: Some(11),
            inode: Some([3, 4]),
            length: 5,
            modified: 6,
        };
        check(pointer, &[&[2, 1][..], &[7; 16], b"\x02/a", &[1, 8, 1, 9, 10, 1, 3, 4, 1, 11, 5, 6]].concat());
        #[cfg(feature = "redis")]
        check(
            StreamDetails {
                origin: Some(3),
                last: (4, 5),
                added_and_removed: Some((7, 6)),
                is_missing: false,
                is_debezium: true,
                formats,
            },
            &[2, 1, 3, 4, 5, 1, 7, 6, 0, 1, 1, 1, 2, 0, 1, 0],
        );
    }

    #[test]
    fn format_1_has_no_details_and_format_3_is_refused() {
        let Ok((base, None)) = decode::<FilePosition, FileDetails>(&[9, 8, 0]) else { panic!("it is not read") };
        assert_eq!((base.records, base.digest), (9, 8));
        assert!(matches!(decode::<FilePosition, FileDetails>(&[9, 8, 0, 3, 0]), Err(Fault::Newer(3))));
    }
}
