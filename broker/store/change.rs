//! What the journal records: outcomes, by queue id and position, so that replay decides nothing again.
//!
//! These types are encoded with postcard, so the order of their variants and fields is the stored format.

use serde::{Deserialize, Serialize};

use super::records::{Body, Records};
use crate::clock::Micros;

pub type QueueId = u64;

/// Names a block within its queue. Blocks are delivered in the order of their ids.
pub type BlockId = u64;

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

/// What is known of a message that a consumer gave back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub index: u16,
    pub body_len: u32,
    pub delivery_count: u32,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Requeued,
    RetryAt(Micros),
    /// On its way to the dead-letter exchange, as is the next.
    Rejected,
    OverDeliveryLimit,
}

/// A deduplication key, and how long it blocks repeats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenKey {
    pub digest: [u8; 16],
    pub lasts: Lasts,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lasts {
    Until(Micros),
    WhileQueued { block: BlockId, index: u16 },
}

/// Messages `first..first + count` of the same journal record join a block at `index`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub block: BlockId,
    pub index: u16,
    pub first: u32,
    pub count: u16,
    pub at: Micros,
    pub queue_ttl: Micros,
}

impl Arrival {
    pub fn messages(&self) -> std::ops::Range<usize> {
        self.first as usize..self.first as usize + usize::from(self.count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueueChange {
    Append(Arrival),
    Settle {
        run: Run,
        body_bytes: u32,
    },
    /// Every block with an id in `first..=last` is gone.
    DropBlocks {
        first: BlockId,
        last: BlockId,
    },
    Mark {
        block: BlockId,
        mark: Mark,
    },
    Key(SeenKey),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Define { key: String, value: String },
    Undefine { key: String },
    Queue(QueueId, QueueChange),
}

fn appended(changes: &[Change]) -> impl Iterator<Item = std::ops::Range<usize>> {
    changes.iter().filter_map(|change| match change {
        Change::Queue(_, QueueChange::Append(arrival)) => Some(arrival.messages()),
        _ => None,
    })
}

/// The bytes by which a fan-out is larger in its queues than in its record.
pub(super) fn extra_copies(changes: &[Change], messages: &Records) -> u64 {
    let in_queues: usize = appended(changes).map(|range| messages.copy_cost(range)).sum();
    in_queues.saturating_sub(messages.copy_cost(0..messages.len())) as u64
}

/// Writes a journal record's payload: its changes, and then, once each, the messages that they append.
pub(super) fn encode(changes: &[Change], messages: &Records, out: &mut Vec<u8>) {
    postcard::to_io(changes, &mut *out).expect("writing to memory cannot fail");
    let mut appended: Vec<_> = appended(changes).collect();
    appended.sort_unstable_by_key(|range| range.start);
    let mut next = 0;
    for range in appended {
        for index in range.start.max(next)..range.end {
            let (head, body) = messages.parts(index);
            out.extend_from_slice(&(index as u32).to_le_bytes());
            out.extend_from_slice(&(head.len() as u32).to_le_bytes());
            out.extend_from_slice(&messages.entries[index].body_len.to_le_bytes());
            out.extend_from_slice(&messages.entries[index].deadline.to_le_bytes());
            out.extend_from_slice(head);
            out.extend_from_slice(body.bytes());
        }
        next = next.max(range.end);
    }
}

/// Reads a payload back into `messages`, with gaps for those that no durable queue took.
pub(super) fn decode(payload: &[u8], messages: &mut Records) -> Option<Vec<Change>> {
    use bytes::Buf;
    let (changes, mut rest) = postcard::take_from_bytes(payload).ok()?;
    messages.clear();
    while !rest.is_empty() {
        let [index, head_len, body_len] = [(); 3].map(|()| rest.try_get_u32_le().ok().map(|number| number as usize));
        let deadline = rest.try_get_u64_le().ok()?;
        (messages.len()..index?).for_each(|_| messages.push_gap());
        messages.packed.to_mut().extend_from_slice(rest.split_off(..head_len?)?);
        messages.finish_record(Body::Borrowed(rest.split_off(..body_len?)?), deadline);
    }
    Some(changes)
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
