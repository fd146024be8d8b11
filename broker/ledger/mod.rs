//! The memory ledger: one account of what clients cause the broker to hold, against the limits that the watch sets.
//!
//! Queues report their messages as they change, and give memory back by paging. Everything else reserves its bytes
//! in a [`Pool`] before it takes them. The disk has its own ledger, [`crate::store::Space`].

mod pool;
mod shares;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

pub use self::pool::{Pool, Share};
pub use self::shares::Use;

/// Consumers may always have this much read from disk for them, whatever the limits: they are what frees memory.
const READING_RESERVE: u64 = 16 << 20;

/// How short of memory the broker is.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Pressure {
    #[default]
    None,
    Paging,
    Alarm,
}

/// One queue's entry in the ledger.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct QueueEntry {
    /// Bytes that paging can free.
    pub resident: u64,
    /// The part of `resident` that is on disk too, and so can be dropped at any time.
    pub cached: u64,
    /// Whether consumers are working through a backlog on disk.
    pub is_read: bool,
}

pub struct Ledger {
    watermark: AtomicU64,
    ceiling: AtomicU64,
    pressure: AtomicU8,
    resident: AtomicU64,
    cached: AtomicU64,
    queues_read: AtomicU64,
    paged_out: AtomicU64,
    /// A read was put off for want of room, which queues can make by dropping what they have cached.
    room_wanted: AtomicBool,
    large_bodies: Pool,
    key_filters: Pool,
    pub unfinished_messages: Pool,
    pub transactions: Pool,
    pub unread_replies: Pool,
    pub direct_replies: Pool,
    /// The publishes of clients that hung up while they were blocked.
    pub orphaned_publishes: Pool,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            watermark: u64::MAX.into(),
            ceiling: u64::MAX.into(),
            pressure: 0.into(),
            resident: 0.into(),
            cached: 0.into(),
            queues_read: 0.into(),
            paged_out: 0.into(),
            room_wanted: false.into(),
            large_bodies: Pool::default(),
            key_filters: Pool::default(),
            unfinished_messages: Pool::default(),
            transactions: Pool::default(),
            unread_replies: Pool::default(),
            direct_replies: Pool::default(),
            orphaned_publishes: Pool::default(),
        }
    }
}

impl Ledger {
    /// With more than `ceiling` in queues, publishers and reads wait for paging to catch up.
    pub fn set_limits(&self, watermark: u64, pressure: Pressure, ceiling: u64) {
        self.watermark.store(watermark, Relaxed);
        self.pressure.store(pressure as u8, Relaxed);
        self.ceiling.store(ceiling, Relaxed);
    }

    /// The most bytes that one use of memory may take.
    #[inline]
    pub fn share(&self, of: Use) -> u64 {
        of.share_of(self.watermark.load(Relaxed))
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        [Pressure::None, Pressure::Paging, Pressure::Alarm][usize::from(self.pressure.load(Relaxed))]
    }

    /// The bytes that all queues hold and could page out.
    #[inline]
    pub fn resident(&self) -> u64 {
        self.resident.load(Relaxed)
    }

    #[inline]
    pub fn is_over_ceiling(&self) -> bool {
        self.resident() > self.ceiling.load(Relaxed)
    }

    /// Replaces one queue's entry.
    #[inline]
    pub fn update(&self, before: QueueEntry, after: QueueEntry) {
        let adjust = |total: &AtomicU64, before: u64, after: u64| {
            if before != after {
                total.fetch_add(after.wrapping_sub(before), Relaxed);
            }
        };
        adjust(&self.resident, before.resident, after.resident);
        adjust(&self.cached, before.cached, after.cached);
        adjust(&self.queues_read, before.is_read.into(), after.is_read.into());
    }

    /// Bytes paged out since the start.
    pub fn paged_out(&self) -> u64 {
        self.paged_out.load(Relaxed)
    }

    pub fn count_paged_out(&self, bytes: u64) {
        self.paged_out.fetch_add(bytes, Relaxed);
    }

    pub fn allows_reading(&self) -> bool {
        !self.is_over_ceiling() || self.cached.load(Relaxed) < READING_RESERVE
    }

    /// How much one queue may read ahead of its consumers. If all read whole blocks, thousands of queues would push
    /// each other's out of memory before they were delivered.
    #[inline]
    pub fn read_allowance(&self) -> u64 {
        self.share(Use::ReadAhead) / self.queues_read.load(Relaxed).max(1)
    }

    /// Room for large bodies that are about to be read. The first to ask always gets it, so no body is too large.
    pub fn reserve_bodies(&self, bytes: u64) -> Option<Share> {
        let reserved = self.large_bodies.reserve(bytes, self.share(Use::LargeBodies).max(bytes));
        if reserved.is_none() {
            self.room_wanted.store(true, Relaxed);
        }
        reserved
    }

    /// Whether a read has been put off since the last call.
    pub fn take_room_wanted(&self) -> bool {
        self.room_wanted.swap(false, Relaxed)
    }

    pub fn reserve_key_filter(&self, bytes: u64) -> Option<Share> {
        self.key_filters.reserve(bytes, self.key_filter_limit())
    }

    pub fn has_too_many_key_filters(&self) -> bool {
        self.key_filters.total() > self.key_filter_limit()
    }

    fn key_filter_limit(&self) -> u64 {
        if self.pressure() == Pressure::Alarm { 0 } else { self.share(Use::KeyFilters) }
    }
}
