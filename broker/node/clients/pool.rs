//! Bytes that are bounded over all connections, and one connection's part of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Pool(Arc<AtomicU64>);

impl Pool {
    pub fn share(&self) -> Share {
        Share { total: self.0.clone(), bytes: 0 }
    }
}

/// It leaves its pool when it is dropped.
pub struct Share {
    total: Arc<AtomicU64>,
    bytes: u64,
}

impl Share {
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Of all the pool's shares.
    #[inline]
    pub fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }

    #[inline]
    pub fn set(&mut self, bytes: u64) {
        if bytes != self.bytes {
            self.total.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes as u64);
    }

    pub fn release(&mut self, bytes: usize) {
        self.set(self.bytes - bytes as u64);
    }

    /// Whether the pool is over `most`, and this share is large enough to take the blame.
    /// However many `connections` there are, those that are spared add up to no more than a quarter of `most`.
    pub fn is_excessive(&self, most: u64, connections: u64) -> bool {
        self.total() > most && self.bytes > most / (4 * connections).max(256)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_of_small_shares_cannot_pass_the_bound_by_much() {
        const MOST: u64 = 1 << 20;
        for connections in [1, 10, 300, 5000] {
            let pool = Pool::default();
            let mut shares: Vec<_> = (0..connections).map(|_| pool.share()).collect();
            for share in &mut shares {
                while !share.is_excessive(MOST, connections) {
                    share.add(10);
                }
                share.release(10);
            }
            assert!((MOST - 10..=MOST + MOST / 4).contains(&shares[0].total()), "{connections} connections");
            drop(shares);
            assert_eq!(pool.share().total(), 0);
        }
    }
}
