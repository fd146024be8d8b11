//! What a queue shows of itself to listings and metrics.

use super::death::DeathReason;

/// Events since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub published: u64,
    /// To consumers and by `basic.get`, with or without an acknowledgement to follow.
    pub delivered: u64,
    pub redelivered: u64,
    pub acknowledged: u64,
    /// By reason, in the order of [`DeathReason::ALL`]. Counted whether or not there is a dead-letter exchange.
    pub died: [u64; DeathReason::ALL.len()],
    pub retried: u64,
    pub duplicates: u64,
    /// Deduplication keys dropped, while still in force, to stay within `x-cache-size`.
    pub keys_forgotten: u64,
    /// Messages that were let in unchecked, because the keys on disk could not be read.
    pub keys_unchecked: u64,
    /// Dead letters that reached no queue and were dropped, because `leveret.undeliverable` had no room for them.
    pub undeliverable_dropped: u64,
}

impl std::ops::AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.published += other.published;
        self.delivered += other.delivered;
        self.redelivered += other.redelivered;
        self.acknowledged += other.acknowledged;
        self.died = std::array::from_fn(|reason| self.died[reason] + other.died[reason]);
        self.retried += other.retried;
        self.duplicates += other.duplicates;
        self.keys_forgotten += other.keys_forgotten;
        self.keys_unchecked += other.keys_unchecked;
        self.undeliverable_dropped += other.undeliverable_dropped;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub ready: u64,
    pub unacknowledged: u64,
    /// Waiting for a retry.
    pub delayed: u64,
    /// On their way to the dead-letter exchange, or out of a delayed exchange.
    pub departing: u64,
    /// Set aside because they could not be read from disk. They are tried again.
    pub unreadable: u64,
    pub persistent: u64,
    /// The bodies of all its messages.
    pub bytes: u64,
    pub ready_bytes: u64,
    pub memory_bytes: u64,
    /// The memory that keeping track of its messages takes.
    pub index_bytes: u64,
    /// Whether any of its blocks is in a segment.
    pub on_disk: bool,
    pub consumers: u64,
    pub counters: Counters,
}
