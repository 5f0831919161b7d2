//! The keys that have live rows or a remembered session, in numbered slots.

use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use hashbrown::HashTable;

use super::timeline::Timeline;
use crate::key::KeyRef;
use crate::occupancy::Occupancy;
use crate::prefetch::prefetch;
use crate::window::{Grid, Pane, Schedule};
use crate::{Key, Text, Time};

/// The due time of a timer that is not set.
pub(super) const NEVER: Time = Time::MAX;

#[repr(C, align(128))]
pub(super) struct KeyState {
    pub key: Key,
    pub timeline: Timeline,
    /// When each of the key's two timers is due. The timers keep this here, in a cache line that is loaded anyway.
    pub timer_due: [Time; 2],
    /// The entries before this time are in final rows only. For sessions it is the end of the last final session,
    /// and a put before it would overlap that session.
    pub final_until: Time,
    /// The start of the last final session, to name that session in a refusal.
    pub final_start: Time,
    /// Whether the key is in the queue of keys that have entries to forget.
    is_queued_to_forget: bool,
    /// Whether it has samples. Its next row needs the last of them, so it is then never idle.
    pub has_samples: bool,
    /// Its own windows, if the schedule names it.
    pub periods: Option<Box<Periods>>,
    /// The member list that was made last, kept until the key's events change. The next delta needs it as its
    /// before-image.
    pub member_list: Option<Box<MemberList>>,
}

const _: () = assert!(size_of::<KeyState>() == 128, "a key's state must fit two cache lines");

#[repr(C)]
pub(super) struct Periods {
    /// The window that was last asked for. A calendar is slow to compute it.
    recent: Pane,
    pub grid: Grid,
}

impl Periods {
    #[inline]
    pub fn pane(&mut self, time: Time) -> Pane {
        if !self.recent.contains(time) {
            self.recent = self.grid.pane(time);
        }
        self.recent
    }
}

pub(super) struct MemberList {
    pub times: Range<Time>,
    pub members: Arc<[Text]>,
}

impl KeyState {
    fn vacant() -> Self {
        Self {
            key: Key::default(),
            timeline: Timeline::default(),
            timer_due: [NEVER; 2],
            final_until: Time::MIN,
            final_start: Time::MIN,
            is_queued_to_forget: false,
            has_samples: false,
            periods: None,
            member_list: None,
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(&self.key);
        prefetch(&self.timer_due);
    }

    /// Prefetches what a new event needs: the end of the timeline, and the key's own window.
    #[inline(always)]
    pub fn prefetch_end(&self) {
        self.timeline.prefetch_last();
        if let Some(periods) = &self.periods {
            prefetch(&periods.recent);
        }
    }

    /// The key's windows, given those of the job.
    #[inline(always)]
    pub fn grid<'a>(&'a self, default: &'a Grid) -> &'a Grid {
        self.periods.as_ref().map_or(default, |periods| &periods.grid)
    }

    /// Whether the key has no entries and no samples, and is not waiting to have any forgotten.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.timeline.first().is_none() && !self.is_queued_to_forget && !self.has_samples
    }
}

/// Every slot is either in `table` or in `free`.
pub(super) struct Keys {
    table: HashTable<u32>,
    slots: Vec<KeyState>,
    free: Vec<u32>,
    /// What [`Self::sorted_again`] last gave, and then the slots of newer keys. It is emptied when a key is removed.
    last_sorted: Vec<u32>,
    seed: u64,
    schedule: Schedule,
    /// The job's windows, if the schedule has lines.
    default_grid: Option<Grid>,
    /// The keys that have entries in final rows, which are not yet forgotten.
    to_forget: Vec<u32>,
    /// How many keys the last collection of idle keys left, and how many records have come since.
    left_by_collection: usize,
    records_since_collection: usize,
}

impl Keys {
    pub fn new(seed: u64) -> Self {
        Self {
            table: HashTable::new(),
            slots: Vec::new(),
            free: Vec::new(),
            last_sorted: Vec::new(),
            seed,
            schedule: Schedule::default(),
            default_grid: None,
            to_forget: Vec::new(),
            left_by_collection: 0,
            records_since_collection: 0,
        }
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Sets the schedule of the keys that come from now on. The others need [`Self::renew_periods`].
    pub fn set_schedule(&mut self, schedule: Schedule, default: &Grid) {
        self.default_grid = (!schedule.is_empty()).then(|| default.clone());
        self.schedule = schedule;
    }

    /// The windows that the schedule gives a key, which need not have a slot.
    pub fn scheduled_grid(&self, key: &Key) -> Option<Grid> {
        self.schedule.grid_of(key, self.default_grid.as_ref()?)
    }

    /// Gives a key its windows under the present schedule, and returns those that it had.
    pub fn renew_periods(&mut self, slot: u32) -> Option<Box<Periods>> {
        let periods =
            self.scheduled_grid(&self[slot].key).map(|grid| Box::new(Periods { recent: Pane::default(), grid }));
        std::mem::replace(&mut self[slot].periods, periods)
    }

    #[inline]
    pub fn occupancy(&self) -> Occupancy {
        debug_assert_eq!(self.table.len() + self.free.len(), self.slots.len());
        Occupancy { used: self.table.len(), allocated: self.slots.len() }
    }

    #[inline(always)]
    pub fn find(&self, key: KeyRef<'_>) -> Option<u32> {
        self.table.find(key.hash, |&slot| key.is(&self[slot].key)).copied()
    }

    /// Whether `key` is the one in `slot`, given whether their heads are the same.
    #[inline(always)]
    pub fn confirms(&self, slot: u32, has_same_head: bool, key: KeyRef<'_>) -> bool {
        // `&` needs no branch. Only a key that is too long for its head is compared in full.
        has_same_head & (key.head.is_whole() || (has_same_head && key.is(&self[slot].key)))
    }

    /// Prefetches the key that [`Self::find`] will first compare with one of this hash.
    #[inline(always)]
    pub fn prefetch_candidate(&self, hash: u64) {
        if let Some(&slot) = self.table.iter_hash(hash).next() {
            prefetch(&self[slot].key);
        }
    }

    /// [`Self::find`] for a key that has not been hashed.
    pub fn lookup(&self, key: &Key) -> Option<u32> {
        self.find(key.hashed(self.seed))
    }

    /// The hash of the key in `slot`.
    pub fn hash(&self, slot: u32) -> u64 {
        self[slot].key.hashed(self.seed).hash
    }

    #[inline(always)]
    pub fn find_or_insert(&mut self, key: KeyRef<'_>) -> u32 {
        match self.find(key) {
            Some(slot) => slot,
            None => self.insert(key),
        }
    }

    #[inline(never)]
    fn insert(&mut self, key: KeyRef<'_>) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(KeyState::vacant());
            self.slots.len() as u32 - 1
        });
        debug_assert!(self[slot].is_idle(), "a free slot still had entries");
        self[slot].key = key.to_key();
        if !self.last_sorted.is_empty() {
            self.last_sorted.push(slot);
        }
        if self.default_grid.is_some() {
            self.renew_periods(slot);
        }
        self.table.insert_unique(key.hash, slot, |&slot| self.slots[slot as usize].key.hashed(self.seed).hash);
        slot
    }

    /// Frees an idle key's slot, unless it is free already.
    pub fn remove(&mut self, slot: u32) {
        debug_assert!(self[slot].is_idle(), "a key was removed with its entries");
        if let Ok(entry) = self.table.find_entry(self.hash(slot), |&found| found == slot) {
            entry.remove();
            self.last_sorted.clear();
            self[slot] = KeyState::vacant();
            self.free.push(slot);
        }
    }

    /// Counts `records` more, and says whether looking for idle keys would now pay. It does once there are more than
    /// `lingering` keys, if their number has doubled or if many records have come for each.
    pub fn is_collection_due(&mut self, records: usize, lingering: usize) -> bool {
        let keys = self.table.len();
        let pays = keys > 2 * self.left_by_collection || self.records_since_collection > 16 * keys;
        self.records_since_collection += records;
        keys > lingering && pays
    }

    /// Frees every idle key whose last final session ended by `remembered_from`.
    pub fn collect_idle(&mut self, remembered_from: Time) {
        self.table.retain(|&mut slot| {
            let state = &mut self.slots[slot as usize];
            let is_needed = !state.is_idle() || state.final_until > remembered_from;
            if !is_needed {
                *state = KeyState::vacant();
                self.last_sorted.clear();
                self.free.push(slot);
            }
            is_needed
        });
        self.left_by_collection = self.table.len();
        self.records_since_collection = 0;
    }

    /// Queues a key that has entries in final rows, unless it is queued already.
    #[inline]
    pub fn queue_to_forget(&mut self, slot: u32) {
        if !self[slot].is_queued_to_forget {
            self[slot].is_queued_to_forget = true;
            self.to_forget.push(slot);
        }
    }

    #[inline]
    pub fn next_to_forget(&mut self) -> Option<u32> {
        let slot = self.to_forget.pop()?;
        debug_assert!(self[slot].is_queued_to_forget);
        self[slot].is_queued_to_forget = false;
        Some(slot)
    }

    /// The slots in use. Their order depends on the hash seed, so it must not show in any result.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.table.iter().copied()
    }

    /// The slots in use, by key.
    pub fn sorted(&self) -> Vec<u32> {
        // A key's first bytes settle most comparisons, without a visit to its slot.
        let mut ranked: Vec<(u128, u32)> = self.slots().map(|slot| (self[slot].key.rank(), slot)).collect();
        ranked.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| self[a.1].key.cmp(&self[b.1].key)));
        ranked.into_iter().map(|(_, slot)| slot).collect()
    }

    /// [`Self::sorted`] for a caller that asks again and again. It is quick if few keys have come, and none has gone.
    pub fn sorted_again(&mut self) -> Vec<u32> {
        if self.last_sorted.is_empty() {
            self.last_sorted = self.sorted();
        } else {
            // This sort finds the old keys in order, and only merges the new ones in.
            self.last_sorted.sort_by_key(|&slot| &self.slots[slot as usize].key);
        }
        self.last_sorted.clone()
    }
}

impl Index<u32> for Keys {
    type Output = KeyState;

    #[inline]
    fn index(&self, slot: u32) -> &KeyState {
        &self.slots[slot as usize]
    }
}

impl IndexMut<u32> for Keys {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut KeyState {
        &mut self.slots[slot as usize]
    }
}
