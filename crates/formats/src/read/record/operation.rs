//! The words by which a record says what it does.

/// What the field of `--op` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Insert or replace.
    Put,
    /// Retract.
    Remove,
    /// Nothing. The record is a row as it was before an update, and the row as it is after will replace the event.
    BeforeImage,
}

/// Besides our own, these are the words of Debezium, AWS DMS, Flink and Delta Lake.
const PUTS: [&str; 13] =
    ["", "put", "insert", "update", "upsert", "c", "u", "r", "i", "+i", "+u", "update_after", "update_postimage"];
const REMOVES: [&str; 5] = ["delete", "remove", "retract", "d", "-d"];
const BEFORE_IMAGES: [&str; 3] = ["-u", "update_before", "update_preimage"];
/// The names, without their leading underscores, under which true means a retraction. Under any other, such as `active`
/// or `not_deleted`, it might mean the opposite.
const DELETION_FLAGS: [&str; 6] =
    ["deleted", "is_deleted", "isdeleted", "fivetran_deleted", "hoodie_is_deleted", "peerdb_is_deleted"];

impl Operation {
    /// What `word` means in the field named `field`.
    pub fn parse(word: &str, field: &str) -> Option<Self> {
        let word = word.trim();
        let is_among = |words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
        let is_flag = || {
            let name = field.rsplit('.').next().unwrap_or(field).trim_start_matches('_');
            DELETION_FLAGS.iter().any(|flag| flag.eq_ignore_ascii_case(name))
        };
        if is_among(&PUTS) || (is_among(&["false", "0"]) && is_flag()) {
            Some(Self::Put)
        } else if is_among(&REMOVES) || (is_among(&["true", "1"]) && is_flag()) {
            Some(Self::Remove)
        } else {
            is_among(&BEFORE_IMAGES).then_some(Self::BeforeImage)
        }
    }
}
