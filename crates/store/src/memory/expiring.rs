//! A map whose entries expire.

use super::Map;
use crate::Clock;
use crate::backend::rules;

pub(super) struct Expiring<V>(Map<Slot<V>>);

pub(super) struct Slot<V> {
    pub value: V,
    pub expires_at: Option<i64>,
}

impl<V> Slot<V> {
    /// Reading the clock costs as much as the rest of a call, so it is read only if it matters.
    #[inline]
    pub fn is_live(&self, clock: &Clock) -> bool {
        self.expires_at.is_none() || rules::is_live(self.expires_at, clock.now())
    }
}

impl<V> Default for Expiring<V> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<V> Expiring<V> {
    /// The entry, live or not.
    #[inline]
    pub fn slot(&mut self, key: &str) -> Option<&mut Slot<V>> {
        self.0.get_mut(key)
    }

    #[inline]
    pub fn live(&self, key: &str, clock: &Clock) -> Option<&Slot<V>> {
        self.0.get(key).filter(|slot| slot.is_live(clock))
    }

    pub fn insert(&mut self, key: &str, value: V, expires_at: Option<i64>, clock: &Clock) {
        // Sweeping before the map grows bounds it by what is live, however fast keys come and go.
        if self.0.len() == self.0.capacity() {
            self.sweep(clock);
            self.0.reserve(self.0.len());
        }
        self.0.insert(key.into(), Slot { value, expires_at });
    }

    #[inline]
    pub fn remove(&mut self, key: &str) -> Option<Slot<V>> {
        self.0.remove(key)
    }

    pub fn sweep(&mut self, clock: &Clock) {
        let now = clock.now();
        self.0.retain(|_, slot| rules::is_live(slot.expires_at, now));
        self.0.shrink_to(2 * self.0.len());
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Slot<V>)> {
        self.0.iter().map(|(key, slot)| (key.as_str(), slot))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_are_never_read_again_do_not_pile_up() {
        let (clock, mut map) = (Clock::manual(0), Expiring::default());
        for now in 0..100_000 {
            clock.set(now);
            map.insert(&now.to_string(), (), Some(now + 100), &clock);
        }
        assert!(map.0.capacity() < 1000, "{}", map.0.capacity());
        clock.set(200_000);
        map.sweep(&clock);
        assert_eq!(map.0.capacity(), 0);
    }
}
