//! How long after it should have each message arrived.

use std::time::{SystemTime, UNIX_EPOCH};

use hdrhistogram::Histogram;
use serde::Serialize;

pub const NS_PER_MS: u64 = 1_000_000;
const LONGEST_NS: u64 = 24 * 3600 * 1000 * NS_PER_MS;

/// The wall clock, because one process may publish a message and another consume it.
pub fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

pub struct Latencies {
    nanoseconds: Histogram<u64>,
    /// Counted only for messages with deadlines.
    early: Option<u64>,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
    pub early: Option<u64>,
}

impl Latencies {
    pub fn new(has_deadlines: bool) -> Self {
        Self { nanoseconds: Histogram::new_with_max(LONGEST_NS, 3).expect("valid"), early: has_deadlines.then_some(0) }
    }

    pub fn record(&mut self, due_ns: u64, arrived_ns: u64) {
        self.nanoseconds.saturating_record(arrived_ns.saturating_sub(due_ns));
        // AMQP states deadlines in milliseconds, so within the same one is on time.
        if let Some(early) = &mut self.early {
            *early += u64::from(arrived_ns / NS_PER_MS < due_ns / NS_PER_MS);
        }
    }

    /// Sums up what was recorded since the last call.
    pub fn take(&mut self) -> Option<Percentiles> {
        let us = |quantile| self.nanoseconds.value_at_quantile(quantile) as f64 / 1000.0;
        let (p50_us, p99_us, p999_us, max_us) = (us(0.5), us(0.99), us(0.999), us(1.0));
        let early = self.early.as_mut().map(std::mem::take);
        let summary = (!self.nanoseconds.is_empty()).then_some(Percentiles { p50_us, p99_us, p999_us, max_us, early });
        self.nanoseconds.reset();
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn early_means_an_earlier_millisecond() {
        let mut latencies = Latencies::new(true);
        for arrived in [4_999_999, 5_000_000, 5_501_000] {
            latencies.record(5_500_000, arrived);
        }
        let summary = latencies.take().unwrap();
        assert_eq!((summary.early, summary.max_us), (Some(1), 1.0));
        assert!(latencies.take().is_none());
    }
}
