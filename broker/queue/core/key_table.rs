//! The newest deduplication keys of a queue, which are not on disk yet.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::store::{KeyBounds, StoredKey};

/// The keys lie in a list, and only their places are hashed. So a new key touches little memory that is not in the
/// processor's cache.
#[derive(Default)]
pub struct KeyTable {
    keys: Vec<StoredKey>,
    places: HashTable<u32>,
    hasher: RandomState,
    pub(super) bounds: KeyBounds,
}

impl KeyTable {
    #[inline]
    pub fn keys(&self) -> &[StoredKey] {
        &self.keys
    }

    /// The table must be empty.
    pub(super) fn reserve(&mut self, keys: usize) {
        self.places = HashTable::with_capacity(keys);
    }

    /// Replaces the key of the same digest and durability. One digest can be in force as transient and as durable.
    #[inline]
    pub(super) fn insert(&mut self, key: StoredKey) {
        let Self { keys, places, hasher, bounds } = self;
        bounds.include(&key);
        let name = |key: &StoredKey| (key.digest, key.is_durable());
        let is_same = |place: &u32| name(&keys[*place as usize]) == name(&key);
        let rehash = |place: &u32| hasher.hash_one(keys[*place as usize].digest);
        match places.entry(hasher.hash_one(key.digest), is_same, rehash) {
            Entry::Occupied(place) => keys[*place.get() as usize] = key,
            Entry::Vacant(place) => {
                place.insert(keys.len() as u32);
                keys.push(key);
            }
        }
    }

    #[inline]
    pub(super) fn find(&self, digest: u128) -> impl Iterator<Item = &StoredKey> {
        let candidates = self.places.iter_hash(self.hasher.hash_one(digest));
        candidates.map(|place| &self.keys[*place as usize]).filter(move |key| key.digest == digest)
    }

    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.keys.capacity() * size_of::<StoredKey>() + self.places.allocation_size()
    }
}
