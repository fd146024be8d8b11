//! Counts of what has passed through a channel, a connection or an exchange.

use std::ops::{AddAssign, Index, IndexMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Published,
    /// Published on a channel in confirm mode.
    AskedToConfirm,
    /// Confirmed with an ack or a nack.
    Confirmed,
    /// Once for each queue that a message was routed to.
    Routed,
    /// Unroutable and `mandatory`.
    Returned,
    /// Unroutable and not `mandatory`.
    Dropped,
    /// To a consumer that acknowledges.
    Delivered,
    DeliveredNoAck,
    /// By a `basic.get` that is to be acknowledged.
    Got,
    GotNoAck,
    GotNothing,
    Redelivered,
    Acknowledged,
    /// Bytes on the wire, which only a connection counts.
    ReceivedByte,
    SentByte,
}

pub const EVENTS: usize = Event::SentByte as usize + 1;

/// The upper bounds of the buckets into which bodies are counted by size. They are RabbitMQ's.
pub const SIZE_BUCKETS: [u64; 8] = [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
/// A count for each bucket, one for larger bodies, and the sum of all sizes.
const SIZE_COUNTS: usize = SIZE_BUCKETS.len() + 2;

/// A row of counts, as read at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts<const N: usize>(pub [u64; N]);

/// A row of counts that other threads may read while it grows.
#[derive(Debug)]
pub struct LiveCounts<const N: usize>([AtomicU64; N]);

pub type Traffic = Counts<EVENTS>;
pub type LiveTraffic = LiveCounts<EVENTS>;
pub type BodySizes = Counts<SIZE_COUNTS>;
pub type LiveBodySizes = LiveCounts<SIZE_COUNTS>;

impl<const N: usize> Default for Counts<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Default for LiveCounts<N> {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; N])
    }
}

impl<const N: usize> AddAssign for Counts<N> {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|index| self.0[index] + other.0[index]);
    }
}

impl Index<Event> for Traffic {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for Traffic {
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}

impl BodySizes {
    /// One for each of [`SIZE_BUCKETS`], then one for larger bodies.
    pub fn buckets(&self) -> &[u64] {
        &self.0[..SIZE_COUNTS - 1]
    }

    pub fn total_bytes(&self) -> u64 {
        self.0[SIZE_COUNTS - 1]
    }
}

impl<const N: usize> LiveCounts<N> {
    pub fn read(&self) -> Counts<N> {
        Counts(self.0.each_ref().map(|count| count.load(Relaxed)))
    }

    /// A load and a store, which compile to a plain addition. That is enough where there is only one writer.
    #[inline]
    fn bump(&self, index: usize, count: u64) {
        self.0[index].store(self.0[index].load(Relaxed) + count, Relaxed);
    }
}

impl LiveTraffic {
    /// For counts that have one writer, as a channel's do.
    #[inline]
    pub fn count(&self, event: Event, count: u64) {
        self.bump(event as usize, count);
    }

    pub fn has_published(&self) -> bool {
        self.0[Event::Published as usize].load(Relaxed) > 0
    }

    /// For a count that its one writer keeps elsewhere.
    pub fn set(&self, event: Event, count: u64) {
        self.0[event as usize].store(count, Relaxed);
    }

    /// For counts that several connections add to, as an exchange's are. Call it per batch, not per message.
    pub fn count_shared(&self, event: Event, count: u64) {
        if count > 0 {
            self.0[event as usize].fetch_add(count, Relaxed);
        }
    }
}

impl LiveBodySizes {
    /// There must be only one writer.
    #[inline]
    pub fn count(&self, size: u64) {
        self.bump(SIZE_BUCKETS.iter().position(|bound| size <= *bound).unwrap_or(SIZE_BUCKETS.len()), 1);
        self.bump(SIZE_COUNTS - 1, size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_counts_in_the_first_bucket_that_holds_it() {
        let sizes = LiveBodySizes::default();
        [0, 100, 101, 100_000_001].into_iter().for_each(|size| sizes.count(size));
        assert_eq!(sizes.read().buckets(), [2, 1, 0, 0, 0, 0, 0, 0, 1]);
        assert_eq!(sizes.read().total_bytes(), 100_000_202);
    }
}
