//! Bytes that are bounded over the whole broker, and one holder's part of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
struct Totals {
    bytes: AtomicU64,
    /// The shares that are not empty.
    holders: AtomicU64,
}

#[derive(Default)]
pub struct Pool(Arc<Totals>);

impl Pool {
    pub fn share(&self) -> Share {
        Share { pool: self.0.clone(), bytes: 0 }
    }

    pub fn total(&self) -> u64 {
        self.0.bytes.load(Relaxed)
    }

    /// A share of `bytes`, unless that would take the pool over `most`.
    pub fn reserve(&self, bytes: u64, most: u64) -> Option<Share> {
        let mut share = self.share();
        share.set(bytes);
        (share.total() <= most).then_some(share)
    }
}

/// It leaves its pool when it is dropped.
pub struct Share {
    pool: Arc<Totals>,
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
        self.pool.bytes.load(Relaxed)
    }

    #[inline]
    pub fn set(&mut self, bytes: u64) {
        if bytes != self.bytes {
            self.pool.bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            if bytes == 0 || self.bytes == 0 {
                self.pool.holders.fetch_add(u64::from(bytes > 0).wrapping_sub(u64::from(self.bytes > 0)), Relaxed);
            }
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
    /// However many hold a share, those that are spared add up to no more than half of `most`.
    pub fn is_excessive(&self, most: u64) -> bool {
        self.total() > most && self.bytes > most / (self.pool.holders.load(Relaxed).pow(2) / 16).max(256)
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
                while !share.is_excessive(MOST) {
                    share.add(10);
                }
                share.release(10);
            }
            assert!((MOST - 10..=MOST + MOST / 2).contains(&shares[0].total()), "{connections} connections");
            drop(shares);
            assert_eq!(pool.share().total(), 0);
        }
    }

    #[test]
    fn idle_connections_bring_no_blame_on_a_small_share() {
        let pool = Pool::default();
        let mut shares: Vec<_> = (0..5000).map(|_| pool.share()).collect();
        shares.iter_mut().for_each(|share| [1, 0].into_iter().for_each(|bytes| share.set(bytes)));
        shares[0].set(1 << 20);
        shares[1].set(1 << 12);
        assert_eq!([0, 1].map(|at| shares[at].is_excessive(1 << 20)), [true, false]);
    }
}
