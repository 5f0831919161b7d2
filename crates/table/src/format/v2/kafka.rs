//! How far a Kafka topic has been read, and how far one has been written.

use serde::{Deserialize, Serialize};

use super::positions::KeptFormats;

/// A message that has been read, by which its partition can be recognised later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Landmark {
    pub offset: i64,
    /// The XXH3-64 of its value, seeded with that of its key, which is seeded with its timestamp.
    pub digest: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionPosition {
    /// The offset to go on from.
    pub next: i64,
    /// The first and the last message that were read.
    pub first: Option<Landmark>,
    pub last: Option<Landmark>,
}

/// The position of a Kafka source. Format 1 had no value for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TopicPosition {
    /// By partition number. It is empty before the first read.
    pub partitions: Vec<PartitionPosition>,
    /// The timestamp from which the first read started, in milliseconds.
    pub since: Option<u64>,
    /// Whether its messages are Debezium's change events, once one has shown that.
    pub is_debezium: Option<bool>,
    pub formats: KeptFormats,
}

/// What a sync writes, as JSON, to the topic that holds its position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SyncPosition {
    /// It is [`Self::FORMAT`].
    pub format: u32,
    /// The table's name, for people.
    pub table: String,
    /// It stays the same when the table is rebuilt, or restored from a backup.
    pub table_id: u64,
    /// It changes then.
    pub log_id: u64,
    /// Whether the topic has the table's adjustments, and not its rows.
    pub adjustments: bool,
    /// The bookmark of the version that the topic holds. `None` while it is refilled.
    pub version: Option<String>,
    /// For each partition that the sync uses, the offset after the last message that it wrote there.
    pub ends: Vec<i64>,
}

impl SyncPosition {
    pub const FORMAT: u32 = 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::v2::positions;

    #[test]
    fn each_type_has_its_golden_bytes() {
        let read = PartitionPosition {
            next: 5,
            first: Some(Landmark { offset: 1, digest: 300 }),
            last: Some(Landmark { offset: 3, digest: 7 }),
        };
        let source = TopicPosition {
            partitions: vec![read, PartitionPosition::default()],
            since: Some(9),
            is_debezium: Some(true),
            formats: KeptFormats { is_day_first: None, decimal_commas: vec![Some(true)] },
        };
        let golden = [2, 2, 10, 1, 2, 172, 2, 1, 6, 7, 0, 0, 0, 1, 9, 1, 1, 0, 1, 1, 1];
        assert_eq!(positions::encode(&(), &source), golden);
        assert_eq!(positions::decode(&golden).ok(), Some(((), Some(source))));

        let sink = SyncPosition {
            format: 1,
            table: "t".into(),
            table_id: 2,
            log_id: 3,
            adjustments: false,
            version: Some("4".into()),
            ends: vec![5, 0],
        };
        let golden =
            r#"{"format":1,"table":"t","table_id":2,"log_id":3,"adjustments":false,"version":"4","ends":[5,0]}"#;
        assert_eq!(serde_json::to_string(&sink).unwrap(), golden);
        assert_eq!(serde_json::from_str::<SyncPosition>(golden).unwrap(), sink);
    }
}
