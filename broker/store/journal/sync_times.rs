//! How long the journal's syncs take, for the metrics.

use std::time::Duration;

/// Upper bounds of the buckets in which syncs are counted by their duration.
pub const SYNC_BUCKETS: [Duration; 12] = {
    let mut bounds = [Duration::ZERO; 12];
    let mut n = 0;
    while n < bounds.len() {
        bounds[n] = Duration::from_micros(250 << n);
        n += 1;
    }
    bounds
};

#[derive(Clone, Default)]
pub struct SyncTimes {
    /// One for each of [`SYNC_BUCKETS`], and a last for slower ones.
    pub counts: [u64; SYNC_BUCKETS.len() + 1],
    pub total: Duration,
}

impl SyncTimes {
    pub(super) fn count(&mut self, took: Duration) {
        self.counts[SYNC_BUCKETS.partition_point(|bound| *bound < took)] += 1;
        self.total += took;
    }
}
