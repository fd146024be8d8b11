//! The HTTP back end's recent verdicts, shared by all connections.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

const MOST_ENTRIES: usize = 50_000;

/// A digest of the request, so that no password is kept.
pub type Key = [u8; 32];

pub struct Cache<T> {
    lifetime: Duration,
    values: HashMap<Key, T>,
    /// Each key once, with when it was stored, oldest first.
    order: VecDeque<(Instant, Key)>,
}

impl<T: Clone> Cache<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, values: HashMap::new(), order: VecDeque::new() }
    }

    pub fn get(&mut self, key: &Key, now: Instant) -> Option<T> {
        while let Some((stored, oldest)) = self.order.front()
            && (now.duration_since(*stored) >= self.lifetime || self.order.len() > MOST_ENTRIES)
        {
            self.values.remove(oldest);
            self.order.pop_front();
        }
        self.values.get(key).cloned()
    }

    pub fn put(&mut self, key: Key, value: T, now: Instant) {
        if self.values.insert(key, value).is_none() {
            self.order.push_back((now, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        let mut key = [0; 32];
        key[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
        key
    }

    #[test]
    fn an_entry_lasts_for_its_lifetime_however_often_it_is_used() {
        let (mut cache, start) = (Cache::new(Duration::from_secs(10)), Instant::now());
        cache.put(key(1), (), start);
        let found = [9, 10].map(|seconds| cache.get(&key(1), start + Duration::from_secs(seconds)));
        assert_eq!(found, [Some(()), None]);
    }

    #[test]
    fn the_oldest_entries_make_room() {
        let (mut cache, now) = (Cache::new(Duration::from_secs(10)), Instant::now());
        for number in 0..=MOST_ENTRIES {
            cache.put(key(number), (), now);
        }
        assert_eq!([0, 1].map(|number| cache.get(&key(number), now)), [None, Some(())]);
    }
}
