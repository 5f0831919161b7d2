//! The keys that have live rows or a mark, in numbered slots.

use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use hashbrown::HashTable;

use super::prefetch::prefetch;
use super::timeline::Timeline;
use super::timers::NEVER;
use crate::key::KeyRef;
use crate::{Key, Text, Time};

#[repr(C, align(128))]
pub(super) struct KeyState {
    pub key: Key,
    pub timeline: Timeline,
    /// For each frontier, when this key's timer is due. Never later than its next row's end.
    pub armed: [Time; 2],
    /// Entries before this are in final rows only. For sessions it is the end of the last final
    /// one, and a put before it would overlap that.
    pub final_until: Time,
    /// The start of the last final session, to name it in a refusal.
    pub final_start: Time,
    /// Whether it is on the list of keys with something to forget.
    pub unswept: bool,
    /// The member list that was made last, until the key's events change. The next delta's before-image needs it.
    pub listed: Option<Box<Listed>>,
}

pub(super) struct Listed {
    pub times: Range<Time>,
    pub members: Arc<[Text]>,
}

impl KeyState {
    #[inline(always)]
    pub fn expect(&self) {
        prefetch(&self.key);
        prefetch(&self.armed);
    }

    fn new(key: Key) -> Self {
        let timeline = Timeline::default();
        Self {
            key,
            timeline,
            armed: [NEVER; 2],
            final_until: Time::MIN,
            final_start: Time::MIN,
            unswept: false,
            listed: None,
        }
    }
}

pub(super) struct Keys {
    table: HashTable<u32>,
    slots: Vec<KeyState>,
    free: Vec<u32>,
    seed: u64,
}

impl Keys {
    pub fn new(seed: u64) -> Self {
        Self { table: HashTable::new(), slots: Vec::new(), free: Vec::new(), seed }
    }

    /// Slots in use, and slots allocated.
    pub fn occupancy(&self) -> (usize, usize) {
        (self.table.len(), self.slots.len())
    }

    #[inline(always)]
    pub fn find(&self, key: KeyRef<'_>) -> Option<u32> {
        self.table.find(key.hash, |&slot| key.is(&self[slot].key)).copied()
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
            self.slots.push(KeyState::new(Key::default()));
            self.slots.len() as u32 - 1
        });
        self[slot].key = key.to_key();
        self.table.insert_unique(key.hash, slot, |&slot| self.slots[slot as usize].key.hashed(self.seed).hash);
        slot
    }

    /// Does nothing if the slot is free already.
    pub fn remove(&mut self, slot: u32) {
        let hash = self[slot].key.hashed(self.seed).hash;
        if let Ok(entry) = self.table.find_entry(hash, |&found| found == slot) {
            entry.remove();
            self[slot] = KeyState::new(Key::default());
            self.free.push(slot);
        }
    }

    /// Removes every key that is `idle`.
    pub fn remove_all(&mut self, idle: impl Fn(&KeyState) -> bool) {
        self.table.retain(|&mut slot| {
            let state = &mut self.slots[slot as usize];
            let stays = !idle(state);
            if !stays {
                *state = KeyState::new(Key::default());
                self.free.push(slot);
            }
            stays
        });
    }

    /// The slots in use, in an order that must not show.
    pub fn slots(&self) -> impl Iterator<Item = u32> {
        self.table.iter().copied()
    }

    /// The slots in use, by key.
    pub fn sorted(&self) -> Vec<u32> {
        let mut slots: Vec<u32> = self.slots().collect();
        slots.sort_unstable_by_key(|&slot| &self[slot].key);
        slots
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
