//! Messages coming in: deduplication, length limits, and packing into blocks.

use std::ops::Range;

use super::State;
use crate::clock::{NEVER, micros};
use crate::queue::backlog::{Backlog, block_id};
use crate::queue::block::{Block, MOST_MESSAGES};
use crate::queue::death::{self, DeathReason};
use crate::queue::seen_keys::digest;
use crate::queue::settings::Overflow;
use crate::store::{Arrival, BlockId, Lasts, QueueChange, Records, Run, SeenKey};
use crate::wire::Properties;

/// Who sends messages to a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    /// A client, directly or through a delayed exchange. Only its messages can be repeats.
    Publisher,
    /// Another queue, with its dead letters.
    Queue,
    /// An operator's move or replay. What a full queue refuses of that stays where it was.
    Operator,
}

fn is_in_force(lasts: Lasts, backlog: &Backlog, now: u64) -> bool {
    match lasts {
        Lasts::Until(end) => now < end,
        Lasts::WhileQueued { block, index } => backlog.get(block).is_some_and(|block| block.is_live(index.into())),
    }
}

impl State {
    /// Takes in `messages[range]`. Calls `refused` with each one that a full queue turns away, and whether it went
    /// to the dead-letter exchange instead.
    #[inline]
    pub fn enqueue(
        &mut self,
        messages: &Records,
        range: Range<usize>,
        sender: Sender,
        mut refused: impl FnMut(usize, bool),
    ) {
        // An operator's move pushes nothing out, whatever the queue does for publishers.
        let limited = self.settings.max_length.or(self.settings.max_length_bytes).is_some();
        let may_refuse = limited && (self.settings.overflow != Overflow::DropHead || sender == Sender::Operator);
        if self.settings.deduplication.is_none() && !may_refuse {
            return self.append(messages, range);
        }
        for index in range {
            let key = self.key_of(messages, index);
            let seen = key.and_then(|(digest, _)| self.seen_keys.as_ref()?.get(&digest));
            let repeat = seen.is_some_and(|lasts| is_in_force(lasts, &self.backlog, self.now));
            if repeat && sender == Sender::Publisher && key.is_some_and(|(_, has_died)| !has_died) {
                self.counters.duplicates += 1;
            } else if may_refuse && self.is_full_for(messages.entries()[index].body_len) {
                let dead_letter = self.settings.overflow == Overflow::RejectPublishDlx && sender != Sender::Operator;
                if dead_letter {
                    let (block, at) = self.append_one(messages, index);
                    self.backlog.edit(block, |open| open.take(Run::single(block, at)));
                    self.depart(Run::single(block, at), DeathReason::MaxLen);
                }
                refused(index, dead_letter && self.settings.dead_letter.is_some());
            } else {
                let place = self.append_one(messages, index);
                if let Some((digest, _)) = key.filter(|_| !repeat) {
                    self.remember(digest, place, self.class_of(messages, index).0);
                }
            }
        }
    }

    /// A message's deduplication key, and whether it has been a dead letter: one that comes back is no repeat.
    fn key_of(&self, messages: &Records, index: usize) -> Option<([u8; 16], bool)> {
        let source = self.settings.deduplication?.key;
        let properties = Properties::trusted(messages.get(index).envelope.properties);
        Some((digest(source.of(&properties)?), death::history(&properties).next().is_some()))
    }

    fn remember(&mut self, digest: [u8; 16], (block, index): (BlockId, usize), durable: bool) {
        let Some(settings) = self.settings.deduplication else { return };
        let while_queued = Lasts::WhileQueued { block, index: index as u16 };
        let key =
            SeenKey { digest, lasts: settings.ttl.map_or(while_queued, |ttl| Lasts::Until(self.now + micros(ttl))) };
        let keys = self.seen_keys.get_or_insert_default();
        keys.insert(key, durable);
        self.counters.keys_forgotten += keys
            .prune(settings.max_keys.map_or(usize::MAX, |most| most as usize), |lasts| {
                is_in_force(lasts, &self.backlog, self.now)
            });
        if durable {
            self.record(QueueChange::Key(key));
        }
    }

    fn is_full_for(&mut self, body_len: u32) -> bool {
        self.exceeds_length(1, body_len.into()) && {
            self.dispatch();
            self.exceeds_length(1, body_len.into())
        }
    }

    /// Whether the ready messages would be over a limit with `count` more, of `bytes`. Either may be negative.
    #[inline]
    fn exceeds_length(&self, count: i64, bytes: i64) -> bool {
        let totals = self.totals();
        self.settings.max_length.is_some_and(|most| totals.ready.saturating_add_signed(count) > most)
            || self.settings.max_length_bytes.is_some_and(|most| totals.ready_bytes.saturating_add_signed(bytes) > most)
    }

    #[inline]
    pub(super) fn must_drop_head(&self) -> bool {
        self.settings.overflow == Overflow::DropHead && self.exceeds_length(0, 0) && self.totals().ready > 0
    }

    /// Drops from the head until the queue is within its limits.
    #[inline]
    pub(super) fn enforce_length(&mut self) {
        while self.must_drop_head() {
            let Some(mut run) = self.ready_head() else { return };
            let records = self.backlog.get(run.block).and_then(Block::records).expect("the head is in memory");
            let (mut count, mut bytes) = (0, 0);
            for index in run.indexes() {
                if self.exceeds_length(-count, -bytes) {
                    (count, bytes) = (count + 1, bytes + i64::from(records.entries()[index].body_len));
                }
            }
            if count == 0 {
                return;
            }
            run = run.first(count as u32);
            self.backlog.edit(run.block, |block| block.take(run));
            self.depart(run, DeathReason::MaxLen);
        }
    }

    /// Whether the message is durable here, and its priority here.
    #[inline]
    fn class_of(&self, messages: &Records, index: usize) -> (bool, u8) {
        let (persistent, priority) = messages.class(index);
        let durable = self.stored && (persistent || self.settings.quorum || self.holds_delayed);
        (durable, priority.min(self.settings.max_priority))
    }

    #[inline]
    fn append(&mut self, messages: &Records, mut range: Range<usize>) {
        while !range.is_empty() {
            let class = self.class_of(messages, range.start);
            let differs = |index: &usize| self.class_of(messages, *index) != class;
            let uniform = !self.stored && self.settings.max_priority == 0;
            let end = if uniform { range.end } else { range.clone().find(differs).unwrap_or(range.end) };
            while range.start < end {
                range.start += usize::from(self.append_alike(messages, range.start..end, class).count);
            }
        }
    }

    fn append_one(&mut self, messages: &Records, index: usize) -> (BlockId, usize) {
        let arrival = self.append_alike(messages, index..index + 1, self.class_of(messages, index));
        (arrival.block, arrival.index.into())
    }

    /// Appends as many messages of one class as the open block of their priority has room for.
    #[inline]
    fn append_alike(&mut self, messages: &Records, range: Range<usize>, (durable, priority): (bool, u8)) -> Arrival {
        // Shared bytes get a block of their own, as adding to them would copy them.
        let shared = messages.lends(range.clone());
        if shared {
            self.open.retain(|(level, _)| *level != priority);
        }
        let (block, block_size) = (self.open_block(priority), self.block_size);
        let (at, queue_ttl) = (self.now, self.settings.message_ttl.map_or(NEVER, micros));
        let fill = |open: &mut Block| {
            let size = |open: &Block| open.records().map_or(0, |records| records.size());
            let fitting = range.start..range.end.min(range.start + MOST_MESSAGES - open.len());
            let count = messages.count_to_fill(fitting, block_size.saturating_sub(size(open))) as u16;
            let arrival = Arrival { block, index: open.len() as u16, first: range.start as u32, count, at, queue_ttl };
            open.append(&arrival, messages, durable);
            (arrival, open.len() == MOST_MESSAGES || size(open) >= block_size)
        };
        let (arrival, full) = self.backlog.edit(block, fill).expect("the open block exists");
        if full || shared {
            self.close_block(block);
        }
        if durable {
            self.record(QueueChange::Append(arrival));
        }
        self.counters.published += u64::from(arrival.count);
        arrival
    }

    #[inline]
    fn open_block(&mut self, priority: u8) -> BlockId {
        if let Some(&(_, id)) = self.open.iter().find(|(level, _)| *level == priority) {
            if self.backlog.get(id).is_some() {
                return id;
            }
            self.close_block(id);
        }
        let id = block_id(priority, self.blocks_made);
        self.blocks_made += 1;
        self.backlog.insert(id, Block::new());
        self.open.push((priority, id));
        id
    }

    /// Adds nothing more to a block. Returns whether it was open.
    pub(in crate::queue) fn close_block(&mut self, id: BlockId) -> bool {
        self.open.extract_if(.., |(_, open)| *open == id).count() > 0
    }
}
