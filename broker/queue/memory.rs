//! The memory that all queues' messages take, counted as it changes, against the limits that the watch sets.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use super::state::Pressure;

/// Consumers may always have this much read from disk for them, whatever the limits: they are what frees memory.
const READING_RESERVE: u64 = 16 << 20;

pub struct MessageMemory {
    resident: AtomicU64,
    /// The part of `resident` that is on disk too, and so can be dropped at any time.
    cached: AtomicU64,
    ceiling: AtomicU64,
    pressure: AtomicU8,
    pub(super) paged_out: AtomicU64,
}

impl Default for MessageMemory {
    fn default() -> Self {
        Self { resident: 0.into(), cached: 0.into(), ceiling: u64::MAX.into(), pressure: 0.into(), paged_out: 0.into() }
    }
}

impl MessageMemory {
    pub fn resident(&self) -> u64 {
        self.resident.load(Relaxed)
    }

    /// Bytes paged out since the start.
    pub fn paged_out(&self) -> u64 {
        self.paged_out.load(Relaxed)
    }

    /// Above `ceiling`, publishers and read-ahead wait for paging to catch up.
    pub fn set_limits(&self, pressure: Pressure, ceiling: u64) {
        self.pressure.store(pressure as u8, Relaxed);
        self.ceiling.store(ceiling, Relaxed);
    }

    #[inline]
    pub fn pressure(&self) -> Pressure {
        [Pressure::None, Pressure::Paging, Pressure::Alarm][usize::from(self.pressure.load(Relaxed))]
    }

    #[inline]
    pub fn is_over_ceiling(&self) -> bool {
        self.resident() > self.ceiling.load(Relaxed)
    }

    pub(super) fn allows_reading(&self) -> bool {
        !self.is_over_ceiling() || self.cached.load(Relaxed) < READING_RESERVE
    }

    /// Replaces one queue's share of the resident and cached bytes.
    #[inline]
    pub(super) fn account(&self, before: [u64; 2], after: [u64; 2]) {
        for (total, (before, after)) in [&self.resident, &self.cached].into_iter().zip(before.into_iter().zip(after)) {
            if before != after {
                total.fetch_add(after.wrapping_sub(before), Relaxed);
            }
        }
    }
}
