//! Finds the rejects of erased records, and the copies of them that receipts have.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_128;

use super::group::OpenGroup;
use super::subject::{Owner, Subject};
use crate::Reject;
use crate::format::{envelope, v1};
use crate::writer::LISTED_CHARACTERS;

/// What has become of the records that one commit's rejects may stand for.
///
/// A reject names its record by a text and by a place. The text may be written differently, as for Parquet. The place
/// may be that of several records, since posts that share a commit may have one name. So both are tried, in that order.
pub(super) struct RejectedRecords {
    /// Each value says whether such a record was erased. It is `None` until one is found.
    by_text: HashMap<Vec<u8>, Option<bool>>,
    by_place: HashMap<String, HashMap<u64, Option<bool>>>,
}

impl RejectedRecords {
    pub fn new(rejects: &[Reject]) -> Self {
        let mut records = Self { by_text: HashMap::new(), by_place: HashMap::new() };
        for reject in rejects {
            records.by_text.insert(reject.record.clone().into_bytes(), None);
            records.by_place.entry(reject.input.clone()).or_default().insert(reject.line, None);
        }
        records
    }

    /// Notes which of a group's records are erased. `are_erased` has a value for each parsed record.
    pub fn note(&mut self, group: &OpenGroup, are_erased: impl Iterator<Item = bool>) {
        let Some(texts) = group.texts.as_ref().filter(|_| !self.by_text.is_empty()) else { return };
        let mut lines = self.by_place.get_mut(&texts.origin.input);
        let unreadable =
            texts.unreadable.iter().zip(group.unreadable_owners.iter().map(|owner| *owner != Owner::Other));
        for (text, is_erased) in texts.parsed.iter().zip(are_erased).chain(unreadable) {
            if text.bytes.is_empty() {
                continue;
            }
            let at_place = lines.as_mut().and_then(|lines| lines.get_mut(&text.line));
            for verdict in self.by_text.get_mut(&text.bytes).into_iter().chain(at_place) {
                *verdict = (*verdict).max(Some(is_erased));
            }
        }
    }

    pub fn is_erased(&self, reject: &Reject, subject: &mut Subject) -> bool {
        let by_text = self.by_text.get(reject.record.as_bytes()).copied().flatten();
        match by_text.or_else(|| *self.by_place.get(&reject.input)?.get(&reject.line)?) {
            Some(is_erased) => is_erased,
            None => subject.owns_lone_reject(reject),
        }
    }
}

/// The rejects that have been erased so far.
#[derive(Default)]
pub(super) struct ErasedRejects {
    fingerprints: HashSet<u128>,
}

/// A digest that is the same for a reject and for its shortened copy in a receipt.
fn fingerprint(reject: &Reject) -> u128 {
    let start: String = reject.record.chars().take(LISTED_CHARACTERS).collect();
    xxh3_128(&envelope::encode(&(reject.version, &reject.input, reject.line, start)))
}

impl ErasedRejects {
    pub fn contains(&self, reject: &Reject) -> bool {
        self.fingerprints.contains(&fingerprint(reject))
    }

    pub fn insert(&mut self, reject: &Reject) {
        self.fingerprints.insert(fingerprint(reject));
    }

    /// Takes them out of a piece of metadata, if that is a receipt. No other kind can hold a reject by chance.
    pub fn scrub_receipt(&self, value: &mut Vec<u8>, subject: &Subject) {
        let Ok(receipt) = postcard::from_bytes::<v1::Receipt>(value) else { return };
        let mut listed: Vec<Reject> = receipt.rejects.into_iter().map(Into::into).collect();
        let mut has_changed = listed.extract_if(.., |reject| self.contains(reject)).count() > 0;
        for reject in &mut listed {
            has_changed |= subject.redact(reject);
        }
        if has_changed {
            *value = envelope::encode(&v1::Receipt { rejects: listed.iter().map(Into::into).collect(), ..receipt });
        }
    }
}
