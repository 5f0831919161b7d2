//! Finds events in the history. An event *survives* if the last change to it added it.

use std::ops::RangeInclusive;

use retide_core::Time;
use retide_core::internal::{IdDigest, SpilledId};

use super::Spill;
use super::key_history::Scope;
use crate::Result;
use crate::format::v1::keys::sortable;
use crate::format::v1::{append, take};
use crate::format::v2::history::{Change, ChangeOrder, EventId, event_prefix, is_watermark, time_of};
use crate::format::v2::runs::{BOUND_BYTES, Bound, RunId, bound_of};

/// With more keys than this, one pass over the whole history is quicker than a search for each.
const MAX_SOUGHT_KEYS: usize = 256;

/// The start of the bound of each of a key's events.
pub(crate) type KeyHash = [u64; 2];

/// An event's time, and the record that put it. Events are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EventPlace {
    pub time: Time,
    pub version: u64,
    /// The number of the record among those of the commit's parts.
    pub record: u64,
}

/// Which events to look for.
#[derive(Clone)]
pub(crate) struct Search {
    /// They are sorted. `None` stands for every key.
    pub keys: Option<Vec<KeyHash>>,
    /// If the key and the time of each event are known, their bounds, sorted. They must agree with `keys`.
    pub bounds: Option<Vec<Bound>>,
    pub times: RangeInclusive<Time>,
    pub id: Option<String>,
}

/// The first and the last hash of some keys.
type KeyRange = [KeyHash; 2];

impl Search {
    #[inline]
    fn may_want(&self, bound: Bound) -> bool {
        match (&self.bounds, &self.keys) {
            (Some(bounds), _) => bounds.binary_search(&bound).is_ok(),
            (None, Some(keys)) => keys.binary_search(&[bound[0], bound[1]]).is_ok(),
            (None, None) => true,
        }
    }

    fn key_ranges(&self) -> Vec<KeyRange> {
        match &self.keys {
            Some(keys) if keys.len() <= MAX_SOUGHT_KEYS => keys.iter().map(|key| [*key; 2]).collect(),
            _ => vec![[[0, 0], [u64::MAX >> 1, u64::MAX]], [[1 << 63, 0], [u64::MAX, u64::MAX]]],
        }
    }
}

/// The last change to an event, among those of some versions.
struct LastChange {
    /// The start of the entries of that event.
    prefix: Vec<u8>,
    order: ChangeOrder,
    place: EventPlace,
}

/// What some commits did to the events that a search looks for.
pub(crate) struct RecentChanges {
    /// The events that they put and that survive.
    pub survivors: Vec<EventPlace>,
    /// Whether a run that was read lacks some changes within the times of the search.
    pub has_gaps: bool,
}

impl Spill {
    /// The first `limit` events that survive at a version, in order, and after the place `after`.
    pub async fn first_survivors(
        &self,
        search: &Search,
        version: u64,
        after: Option<EventPlace>,
        limit: usize,
    ) -> Result<Vec<EventPlace>> {
        // While one half of the keys waits for the store, the other is searched.
        let ranges = search.key_ranges();
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let [lower, upper] = [lower, upper].map(|ranges| self.some_survivors(search, ranges, version, after, limit));
        let (mut places, mut others) = futures_util::future::try_join(lower, upper).await?;
        places.append(&mut others);
        places.sort_unstable();
        places.truncate(limit);
        Ok(places)
    }

    /// Those first events within some ranges of keys, and perhaps some later ones, in no order.
    async fn some_survivors(
        &self,
        search: &Search,
        ranges: &[KeyRange],
        version: u64,
        after: Option<EventPlace>,
        limit: usize,
    ) -> Result<Vec<EventPlace>> {
        let first_time = after.map_or(Time::MIN, |after| after.time).max(*search.times.start());
        let mut last_time = *search.times.end();
        let runs = self.runs.overlapping(first_time, last_time);
        let mut places = Vec::new();
        self.each_last_change(search, ranges, first_time, &runs, 0..=version, |change| {
            if change.order.is_added && Some(change.place) > after && change.place.time <= last_time {
                places.push(change.place);
            }
            if places.len() == limit + limit.div_ceil(2) {
                last_time = places.select_nth_unstable(limit - 1).1.time;
                places.truncate(limit);
            }
            last_time
        })
        .await?;
        Ok(places)
    }

    /// The events that survive at a version, of those for which `is_wanted` holds, in no order.
    pub async fn wanted_survivors(
        &self,
        search: &Search,
        version: u64,
        is_wanted: impl Fn(&EventPlace) -> bool,
    ) -> Result<Vec<EventPlace>> {
        let (first_time, last_time) = search.times.clone().into_inner();
        let runs = self.runs.overlapping(first_time, last_time);
        let mut places = Vec::new();
        self.each_last_change(search, &search.key_ranges(), first_time, &runs, 0..=version, |change| {
            if change.order.is_added && is_wanted(&change.place) {
                places.push(change.place);
            }
            last_time
        })
        .await?;
        Ok(places)
    }

    /// What the commits after a version did. `touched` gets the bound and the id of each event that they changed.
    pub async fn changes_after(
        &self,
        search: &Search,
        version: u64,
        mut touched: impl FnMut(Bound, String),
    ) -> Result<RecentChanges> {
        // A run has no change that is newer than the version at which it was begun. Temporary runs are not dated.
        let mut infos = self.runs.infos();
        infos.retain(|run| run.id.created > version || self.is_in_scratch);
        let runs: Vec<_> = infos.iter().map(|run| run.id).collect();
        let has_gaps = infos.iter().any(|run| run.whole_from > Some(*search.times.start()));
        let mut recent = RecentChanges { survivors: Vec::new(), has_gaps };
        self.each_last_change(
            search,
            &search.key_ranges(),
            *search.times.start(),
            &runs,
            version + 1..=u64::MAX,
            |change| {
                if let Some(id) = take::<EventId<'_>>(&mut &change.prefix[BOUND_BYTES..]) {
                    touched(bound_of(&change.prefix), id.text());
                }
                if change.order.is_added {
                    recent.survivors.push(change.place);
                }
                *search.times.end()
            },
        )
        .await?;
        Ok(recent)
    }

    /// Calls `each` for every event that these versions changed. It returns the latest time that is still of interest.
    async fn each_last_change(
        &self,
        search: &Search,
        ranges: &[KeyRange],
        first_time: Time,
        runs: &[RunId],
        versions: RangeInclusive<u64>,
        mut each: impl FnMut(&LastChange) -> Time,
    ) -> Result<()> {
        let mut encoded_id = Vec::new();
        if let Some(id) = &search.id {
            append(&EventId::of(id), &mut encoded_id);
        }
        let mut last_time = *search.times.end();
        for &[first_key, last_key] in ranges {
            let from = [first_key[0], first_key[1], sortable(first_time)];
            let through = [last_key[0], last_key[1], sortable(last_time)];
            let mut cursor = self.seek_history_in(runs, from..=through, Scope::Everything).await?;
            let mut held: Option<LastChange> = None;
            while let Some(entry) = cursor.key() {
                let is_wanted = |entry: &[u8]| {
                    let bound = bound_of(entry);
                    (first_time..=last_time).contains(&time_of(bound))
                        && !is_watermark(bound)
                        && (encoded_id.is_empty()
                            || entry.get(BOUND_BYTES..).is_none_or(|rest| rest.starts_with(&encoded_id)))
                        && search.may_want(bound)
                };
                if !is_wanted(entry) {
                    if first_key == last_key && time_of(bound_of(entry)) > last_time {
                        break;
                    }
                    cursor.skip(is_wanted).await?;
                    continue;
                }
                let change = Change::decode(entry).ok_or_else(|| self.broken_history())?;
                if versions.contains(&change.head.version) {
                    // An event with no id has only the one entry.
                    let prefix = event_prefix(entry).unwrap_or(entry);
                    let order = change.order();
                    let place =
                        EventPlace { time: change.time, version: change.head.version, record: change.head.record };
                    let last = held.get_or_insert_with(|| LastChange { prefix: prefix.into(), order, place });
                    let is_another_event = last.prefix != prefix;
                    if is_another_event {
                        last_time = each(last);
                        prefix.clone_into(&mut last.prefix);
                    }
                    if is_another_event || order > last.order {
                        last.order = order;
                        last.place = place;
                    }
                }
                cursor.advance().await?;
            }
            if let Some(last) = &held {
                last_time = each(last);
            }
        }
        Ok(())
    }

    /// What the runs last said of an id.
    pub async fn stored_id(&mut self, digest: IdDigest) -> Result<Option<SpilledId>> {
        let mut found = self.runs.find(vec![u128::from_be_bytes(digest)], |_| true).await?;
        Ok(found.pop().and_then(|(_, id)| id))
    }

    /// How much memory its owner may use.
    pub fn budget(&self) -> usize {
        usize::try_from(self.share.bytes().min(self.runs.store.tuning.max_unwritten_bytes)).unwrap_or(usize::MAX)
    }
}
