//! The deduplication keys that a queue remembers.

use std::collections::VecDeque;

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use crate::store::{Lasts, SeenKey};
use crate::wire::ValueRef;

/// Keys are kept as digests, so that their length costs nothing and no publisher can make two collide.
pub fn digest(key: ValueRef) -> [u8; 16] {
    let hash = match (key.as_bytes(), key.as_i64()) {
        (Some(text), _) => Sha256::new().chain_update(b"S").chain_update(text).finalize(),
        (None, integer) => {
            let mut encoded = Vec::new();
            integer.map_or(key, ValueRef::I64).write(&mut encoded);
            Sha256::digest(encoded)
        }
    };
    *hash.first_chunk().expect("SHA-256 is 32 bytes long")
}

#[derive(Default)]
pub struct SeenKeys {
    latest: HashMap<[u8; 16], Lasts>,
    /// Oldest first, each with whether its message is durable.
    history: VecDeque<(SeenKey, bool)>,
    added_since_pruning: usize,
}

impl SeenKeys {
    pub fn get(&self, digest: &[u8; 16]) -> Option<Lasts> {
        self.latest.get(digest).copied()
    }

    pub fn insert(&mut self, key: SeenKey, durable: bool) {
        self.latest.insert(key.digest, key.lasts);
        self.history.push_back((key, durable));
        self.added_since_pruning += 1;
    }

    /// Forgets keys that no longer block, then the oldest of any beyond `most`. Returns how many of those there were.
    pub fn prune(&mut self, most: usize, blocks: impl Fn(Lasts) -> bool) -> u64 {
        let Self { latest, history, added_since_pruning } = self;
        let mut forget = |key: &SeenKey| {
            if latest.get(&key.digest) == Some(&key.lasts) {
                latest.remove(&key.digest);
            }
        };
        // A full pass is paid for by the additions since the last.
        let stride = if history.len() > most { history.len() / 8 } else { history.len() / 2 + 1024 };
        if *added_since_pruning >= stride {
            *added_since_pruning = 0;
            history.retain(|(key, _)| {
                let keep = blocks(key.lasts);
                if !keep {
                    forget(key);
                }
                keep
            });
        }
        let mut forgotten_early = 0;
        while let Some((oldest, _)) =
            history.front().filter(|(oldest, _)| history.len() > most || !blocks(oldest.lasts))
        {
            forgotten_early += u64::from(blocks(oldest.lasts));
            forget(oldest);
            history.pop_front();
        }
        forgotten_early
    }

    pub fn durable(&self) -> Vec<SeenKey> {
        self.history.iter().filter(|(_, durable)| *durable).map(|(key, _)| *key).collect()
    }
}
