//! The proof that every message arrived once and in order.
//!
//! A message starts with a stamp: its stream, and its number in that stream. A timed one continues with the moment
//! at which it should arrive. A body too short for the stamp has it in the timestamp property instead.

use std::collections::VecDeque;

pub const STAMP_LEN: usize = 8;
pub const TIMED_STAMP_LEN: usize = 16;
const NUMBER_BITS: u32 = 40;
pub const MAX_STREAMS: usize = 1 << (64 - NUMBER_BITS);
/// Bounds the memory that one wild number can cost.
const MAX_GAP: u64 = 1 << 30;

/// The stamp of a stream's first message. Each later one's is one more.
pub fn first_stamp(stream: usize) -> u64 {
    (stream as u64) << NUMBER_BITS
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("message {0} of a publisher was repeated")]
    Repeated(u64),
    #[error("message {number} of a publisher arrived out of order, after {after}")]
    OutOfOrder { number: u64, after: u64 },
    #[error("message {0} of a publisher was lost")]
    Lost(u64),
    #[error("a message arrived that was not published to it with these flags")]
    Foreign,
    #[error("a body of {found} bytes arrived where {expected} were published")]
    WrongSize { found: u64, expected: usize },
}

/// A set of numbers that fills up from zero. It takes no memory while they come in order.
#[derive(Clone, Default)]
pub struct Seen {
    /// The lowest number missing.
    gap: u64,
    /// How many numbers above the gap are present.
    beyond: u64,
    /// Their bits, from the word that the gap is in.
    words: VecDeque<u64>,
}

impl Seen {
    pub fn count(&self) -> u64 {
        self.gap + self.beyond
    }

    /// Returns whether the number is new.
    #[inline(always)]
    pub fn insert(&mut self, number: u64) -> bool {
        if number == self.gap && self.beyond == 0 {
            self.gap += 1;
            return true;
        }
        number >= self.gap && self.insert_out_of_turn(number)
    }

    pub fn insert_below(&mut self, end: u64) {
        while self.beyond > 0 && self.gap < end {
            self.insert(self.gap);
        }
        self.gap = self.gap.max(end);
    }

    fn insert_out_of_turn(&mut self, number: u64) -> bool {
        let (index, bit) = ((number / 64 - self.gap / 64) as usize, 1 << (number % 64));
        self.words.resize(self.words.len().max(index + 1), 0);
        if self.words[index] & bit != 0 {
            return false;
        }
        self.words[index] |= bit;
        self.beyond += 1;
        while self.words.front().is_some_and(|word| word >> (self.gap % 64) & 1 == 1) {
            self.gap += 1;
            self.beyond -= 1;
            if self.gap.is_multiple_of(64) {
                self.words.pop_front();
            }
        }
        if self.beyond == 0 {
            self.words.clear();
        }
        true
    }
}

/// One consumer's view of its queue.
pub struct Subscription {
    pub queue: usize,
    first_stream: usize,
    /// For each lane, one more than the last number that this consumer received.
    next: Vec<u64>,
}

pub struct Ledger {
    lanes: usize,
    ordered: bool,
    /// Each lane of each queue.
    seen: Vec<Seen>,
}

impl Ledger {
    pub fn new(queues: usize, lanes: usize, ordered: bool) -> Self {
        Self { lanes, ordered, seen: vec![Seen::default(); queues * lanes] }
    }

    pub fn subscribe(&self, queue: usize, first_stream: usize) -> Subscription {
        Subscription { queue, first_stream, next: vec![0; self.lanes] }
    }

    #[inline(always)]
    pub fn record(&mut self, subscription: &mut Subscription, stamp: u64) -> Result<(), Fault> {
        let lane = ((stamp >> NUMBER_BITS) as usize).wrapping_sub(subscription.first_stream);
        let number = stamp & ((1 << NUMBER_BITS) - 1);
        let next = subscription.next.get_mut(lane).ok_or(Fault::Foreign)?;
        let seen = &mut self.seen[subscription.queue * self.lanes + lane];
        if number > seen.gap + MAX_GAP {
            return Err(Fault::Foreign);
        }
        if !seen.insert(number) {
            return Err(Fault::Repeated(number));
        }
        if self.ordered && number < *next {
            return Err(Fault::OutOfOrder { number, after: *next - 1 });
        }
        *next = number + 1;
        Ok(())
    }

    /// A queue that delivered a message but not an earlier one.
    pub fn first_loss(&self) -> Option<(usize, Fault)> {
        let index = self.seen.iter().position(|seen| seen.beyond > 0)?;
        Some((index / self.lanes, Fault::Lost(self.seen[index].gap)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn seen_agrees_with_a_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut seen, mut model) = (Seen::default(), BTreeSet::new());
            for step in 0..400 {
                let number = step / 2 + random.u64(..=seed);
                if random.u8(..30) == 0 {
                    seen.insert_below(number);
                    model.extend(0..number);
                } else {
                    assert_eq!(seen.insert(number), model.insert(number), "seed {seed}");
                }
                assert_eq!(seen.count(), model.len() as u64, "seed {seed}");
            }
        }
    }

    /// Delivers `(consumer, stream, number)` from queue 1, which has streams 2 and 3.
    fn verdict(ordered: bool, deliveries: &[(usize, usize, u64)]) -> Result<(), Fault> {
        let mut ledger = Ledger::new(2, 2, ordered);
        let mut consumers = [ledger.subscribe(1, 2), ledger.subscribe(1, 2)];
        for &(consumer, stream, number) in deliveries {
            ledger.record(&mut consumers[consumer], first_stamp(stream) + number)?;
        }
        ledger.first_loss().map_or(Ok(()), |(_, fault)| Err(fault))
    }

    #[test]
    fn lanes_and_consumers_may_interleave() {
        assert_eq!(verdict(true, &[(0, 2, 1), (0, 3, 0), (1, 2, 0), (1, 2, 2)]), Ok(()));
        assert_eq!(verdict(false, &[(0, 2, 1), (0, 2, 0)]), Ok(()));
    }

    #[test]
    fn each_fault_is_caught() {
        assert_eq!(verdict(true, &[(0, 2, 0), (1, 2, 0)]), Err(Fault::Repeated(0)));
        assert_eq!(verdict(true, &[(0, 2, 1), (0, 2, 0)]), Err(Fault::OutOfOrder { number: 0, after: 1 }));
        assert_eq!(verdict(true, &[(0, 2, 0), (0, 2, 2)]), Err(Fault::Lost(1)));
        assert_eq!(verdict(true, &[(0, 1, 0)]), Err(Fault::Foreign));
        assert_eq!(verdict(true, &[(0, 2, 1 << 39)]), Err(Fault::Foreign));
    }
}
