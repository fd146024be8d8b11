//! What the journal records: outcomes, by queue id and place, so that whoever applies them decides nothing again.
//!
//! These types are encoded with postcard, so the order of their variants and fields is the stored format.

use std::ops::Range;

use bytes::Buf;
use serde::{Deserialize, Serialize};

use super::records::{Body, Records};
use super::run::{BlockId, Mask, Run};
use crate::clock::Micros;

pub type QueueId = u64;

/// What is known of some messages of one word of a block, which were given back or turned away together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveryState {
    pub word: u8,
    pub mask: u64,
    /// Of all their bodies. It is kept up to date only while the outcome holds them back.
    pub body_bytes: u32,
    pub delivery_count: u32,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// They can be delivered again.
    Requeued,
    RetryAt(Micros),
    /// They are never delivered from this place again, and a new leader finishes moving them.
    Leaving(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Rejected,
    OverDeliveryLimit,
    /// The queue was full, and dead-letters what it refuses.
    Refused,
    /// To the back of the same queue.
    ToBack,
}

pub type Digest = [u8; 16];

/// A deduplication key, and how long it blocks repeats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenKey {
    pub digest: Digest,
    pub expiry: KeyExpiry,
    /// How many keys the queue had seen before it.
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyExpiry {
    At(Micros),
    WithMessage { block: BlockId, index: u16 },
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
    /// Where they are in the journal record.
    pub fn messages(&self) -> Range<usize> {
        self.first as usize..self.first as usize + usize::from(self.count)
    }

    /// Where they go in the block.
    pub fn indexes(&self) -> Range<usize> {
        usize::from(self.index)..usize::from(self.index) + usize::from(self.count)
    }
}

/// Each carries the sizes that it changes, so that applying it never needs a message to be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueueChange {
    /// Appending to a new block closes the last one of the same priority.
    Append(Arrival),
    /// The messages are gone for good.
    Settle {
        run: Run,
        body_bytes: u32,
    },
    SetState {
        block: BlockId,
        state: DeliveryState,
    },
    /// Whatever held these messages back is over.
    Wake(Run),
    /// All of a block's messages are gone but those that are `kept`.
    Purge {
        block: BlockId,
        kept: Box<Mask>,
        kept_bytes: u32,
    },
    /// Every block with an id in `first..=last` is gone.
    DropBlocks {
        first: BlockId,
        last: BlockId,
    },
    /// The block's messages below `index` may be delivered from now on. Those from there on have not been.
    Frontier {
        block: BlockId,
        index: u16,
    },
    /// Just these of the block's messages have been delivered, and no others will be before the next frontier.
    Delivered {
        block: BlockId,
        messages: Box<Mask>,
    },
    Key(SeenKey),
    /// The keys with a lower serial block nothing any more.
    ForgetKeys {
        below: u64,
    },
    /// The queue is gone with all that was in it.
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Define { key: String, value: String },
    Undefine { key: String },
    Queue(QueueId, QueueChange),
}

fn appended(changes: &[Change]) -> impl Iterator<Item = Range<usize>> {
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

/// Writes a journal record's payload: its time, its changes, and then, once each, the messages that they append.
pub(super) fn encode(at: Micros, changes: &[Change], messages: &Records, out: &mut Vec<u8>) {
    out.extend_from_slice(&at.to_le_bytes());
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

/// Reads a payload back. Its messages go to `messages`.
pub(super) fn decode(mut payload: &[u8], messages: &mut Records) -> Option<(Micros, Vec<Change>)> {
    let at = payload.try_get_u64_le().ok()?;
    let (changes, rest) = postcard::take_from_bytes(payload).ok()?;
    decode_messages(rest, messages).map(|()| (at, changes))
}

/// Leaves gaps for the messages that no durable queue took.
pub(super) fn decode_messages(mut rest: &[u8], messages: &mut Records) -> Option<()> {
    messages.clear();
    while !rest.is_empty() {
        let [index, head_len, body_len] = [(); 3].map(|()| rest.try_get_u32_le().ok().map(|number| number as usize));
        let deadline = rest.try_get_u64_le().ok()?;
        (messages.len()..index?).for_each(|_| messages.push_gap());
        messages.packed.to_mut().extend_from_slice(rest.split_off(..head_len?)?);
        messages.finish_record(Body::Borrowed(rest.split_off(..body_len?)?), deadline);
    }
    Some(())
}
