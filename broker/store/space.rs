//! The disk ledger: how much room is left, counted down as bytes are written so that nobody outruns the next look.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

pub struct Space {
    /// Bytes that may still be taken before free space is down to the limit.
    headroom: AtomicI64,
    limit: AtomicU64,
    /// Room for one more journal file and a checkpoint.
    last_reserve: u64,
    /// Whether a write has found no space since room was last seen.
    ran_out: AtomicBool,
}

impl Space {
    pub(super) fn new(journal_file: u64) -> Self {
        Self {
            headroom: (i64::MAX / 2).into(),
            limit: 0.into(),
            last_reserve: journal_file * 3 / 2,
            ran_out: false.into(),
        }
    }

    /// Takes a fresh measurement.
    pub fn measured(&self, free: u64, limit: u64) {
        self.headroom.store(free.cast_signed().saturating_sub_unsigned(limit).max(i64::MIN / 2), Relaxed);
        self.limit.store(limit, Relaxed);
        if free >= self.last_reserve {
            self.ran_out.store(false, Relaxed);
        }
    }

    pub(super) fn spend(&self, bytes: u64) {
        self.headroom.fetch_sub(bytes.cast_signed(), Relaxed);
    }

    pub(super) fn note_full(&self) {
        self.ran_out.store(true, Relaxed);
    }

    /// The bytes that can be written before the disk alarm.
    #[inline]
    pub fn headroom(&self) -> u64 {
        self.headroom.load(Relaxed).max(0).cast_unsigned()
    }

    pub fn free(&self) -> u64 {
        self.limit.load(Relaxed).saturating_add_signed(self.headroom.load(Relaxed))
    }

    /// The disk alarm.
    #[inline]
    pub fn is_low(&self) -> bool {
        self.headroom.load(Relaxed) < 0 || self.ran_out()
    }

    /// Whether so little is free that even the broker's own moves must wait.
    pub fn is_exhausted(&self) -> bool {
        (self.is_low() && self.free() < self.last_reserve) || self.ran_out()
    }

    #[inline]
    pub fn ran_out(&self) -> bool {
        self.ran_out.load(Relaxed)
    }
}
