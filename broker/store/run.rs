//! How messages are named: by their block and their index in it, singly or as sets of bits.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most messages in a block.
pub const BLOCK_LEN: usize = 1024;

/// The bits of one word of a block's bitmaps that stand for the indexes in `range`.
#[inline]
pub fn bits(word: u8, range: &Range<usize>) -> u64 {
    let below = |index: usize| !u64::MAX.unbounded_shl(index.saturating_sub(usize::from(word) * 64) as u32);
    below(range.end) & !below(range.start)
}

/// Names a block within its queue. Blocks are delivered in the order of their ids.
pub type BlockId = u64;

/// A block's id sorts by priority, highest first, and then by its serial, which counts the queue's blocks.
pub fn block_id(priority: u8, serial: u64) -> BlockId {
    u64::from(u8::MAX - priority) << 56 | serial
}

pub fn priority_of(id: BlockId) -> u8 {
    u8::MAX - (id >> 56) as u8
}

pub fn serial_of(id: BlockId) -> u64 {
    id & (u64::MAX >> 8)
}

/// Up to 64 neighbouring messages of one block: those whose bits are set in one word of its bitmaps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub block: BlockId,
    pub word: u8,
    pub mask: u64,
}

impl Run {
    pub fn single(block: BlockId, index: usize) -> Self {
        Self { block, word: (index / 64) as u8, mask: 1 << (index % 64) }
    }

    #[inline]
    pub fn with_mask(self, mask: u64) -> Self {
        Self { mask, ..self }
    }

    #[inline]
    pub fn count(self) -> u32 {
        self.mask.count_ones()
    }

    /// The index in its block of the first message. The run must not be empty.
    #[inline]
    pub fn start(self) -> usize {
        usize::from(self.word) * 64 + self.mask.trailing_zeros() as usize
    }

    /// The index after that of the last message.
    #[inline]
    pub fn end(self) -> usize {
        usize::from(self.word) * 64 + 64 - self.mask.leading_zeros() as usize
    }

    /// Those of its messages whose indexes are in `range`.
    #[inline]
    pub fn within(self, range: &Range<usize>) -> Self {
        self.with_mask(self.mask & bits(self.word, range))
    }

    #[inline]
    pub fn without(self, mask: u64) -> Self {
        self.with_mask(self.mask & !mask)
    }

    /// The messages' indexes in their block, ascending.
    #[inline]
    pub fn indexes(self) -> impl Iterator<Item = usize> {
        let mut rest = self.mask;
        std::iter::from_fn(move || {
            let bit = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(usize::from(self.word) * 64 + bit)
        })
    }

    /// The first `count` messages, or all if there are fewer.
    #[inline]
    pub fn first(self, count: u32) -> Self {
        if count >= self.count() {
            return self;
        }
        let lowest = (!(u64::MAX << count)).unbounded_shl(self.mask.trailing_zeros());
        if self.mask & lowest == lowest {
            return self.with_mask(lowest);
        }
        let rest = (0..count).fold(self.mask, |rest, _| rest & (rest - 1));
        self.with_mask(self.mask & !rest)
    }

    /// Takes `next` in if it lies in the same word and wholly after this run, so that their order is kept.
    #[inline]
    pub fn absorb(&mut self, next: Run) -> bool {
        let follows = (self.block, self.word) == (next.block, next.word)
            && self.mask.leading_zeros() + next.mask.trailing_zeros() >= 64;
        if follows {
            self.mask |= next.mask;
        }
        follows
    }
}

/// Any of one block's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mask([u64; BLOCK_LEN / 64]);

impl Mask {
    pub fn from_words(word: impl Fn(u8) -> u64) -> Self {
        Self(std::array::from_fn(|n| word(n as u8)))
    }

    pub fn all_of(range: &Range<usize>) -> Self {
        Self::from_words(|word| bits(word, range))
    }

    #[inline]
    pub fn word(&self, word: u8) -> u64 {
        self.0[usize::from(word)]
    }

    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }

    #[inline]
    pub fn insert(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }

    #[inline]
    pub fn add(&mut self, run: Run) {
        self.0[usize::from(run.word)] |= run.mask;
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn within(&self, range: &Range<usize>) -> Self {
        Self::from_words(|word| self.word(word) & bits(word, range))
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::from_words(|word| self.word(word) | other.word(word))
    }

    pub fn among(&self, other: &Self) -> Self {
        Self::from_words(|word| self.word(word) & other.word(word))
    }

    pub fn without(&self, other: &Self) -> Self {
        Self::from_words(|word| self.word(word) & !other.word(word))
    }

    pub fn runs(self, block: BlockId) -> impl DoubleEndedIterator<Item = Run> {
        let run = move |(word, mask)| Run { block, word: word as u8, mask };
        self.0.into_iter().enumerate().filter(|(_, mask)| *mask != 0).map(run)
    }

    pub fn indexes(self) -> impl Iterator<Item = usize> {
        self.runs(0).flat_map(Run::indexes)
    }

    /// The indexes from its first message to its last.
    pub fn span(&self) -> Option<Range<usize>> {
        Some(self.runs(0).next()?.start()..self.runs(0).next_back()?.end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_split_and_join_without_changing_their_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let run = Run { block: 7, word: 2, mask: random.u64(..) | 0b11 };
            let count = random.u32(1..run.count());
            let (mut head, mut tail) = (run.first(count), run.with_mask(run.mask & !run.first(count).mask));
            assert!(head.indexes().chain(tail.indexes()).eq(run.indexes()));
            assert_eq!(head.count(), count);
            assert!(!tail.absorb(head));
            assert!(head.absorb(tail));
            assert_eq!(head, run);
        }
    }
}
