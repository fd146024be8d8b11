//! Messages coming in: length limits, and packing into blocks.

use std::ops::Range;

use super::{CheckedKeys, OpenBlock, State};
use crate::clock::{Micros, NEVER, micros};
use crate::queue::core::Durability;
use crate::queue::death::DeathReason;
use crate::queue::settings::Overflow;
use crate::store::{Arrival, BLOCK_LEN, Exit, QueueChange, Records, Run, block_id, priority_of};

/// In a quorum queue, a message of higher priority than this is urgent, and all others are alike.
const HIGHEST_NORMAL_PRIORITY: u8 = 4;

/// Who sends messages to a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Publisher,
    /// A delayed exchange, with a publisher's messages. Only these two can send a repeat.
    Delay,
    /// Another queue, with its dead letters.
    Queue,
    /// An operator's move or replay. What a full queue refuses of that stays where it was.
    Operator,
}

/// All that decides where in a queue a message goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Class {
    pub durability: Durability,
    pub priority: u8,
}

impl State {
    /// Takes in `messages[range]`. Calls `refused` with each one that a full queue turns away, and whether it went
    /// to the dead-letter exchange instead. `keys` must be there for a queue that [deduplicates](State::deduplicates).
    #[inline]
    pub fn enqueue(
        &mut self,
        messages: &Records,
        range: Range<usize>,
        sender: Sender,
        keys: Option<&CheckedKeys>,
        mut refused: impl FnMut(usize, bool),
    ) {
        // An operator's move pushes nothing out, whatever the queue does for publishers.
        let may_refuse =
            self.is_limited() && (self.settings.overflow != Overflow::DropHead || sender == Sender::Operator);
        if !may_refuse {
            return match keys {
                None => self.append(messages, range, sender),
                Some(keys) => self.append_unless_repeated(messages, range, sender, keys),
            };
        }
        for index in range {
            if keys.is_some_and(|keys| self.drop_if_repeated(messages, index, sender, keys)) {
                continue;
            }
            if !self.is_full_for(messages.entries()[index].body_len) {
                let arrival = self.append_alike(messages, index..index + 1, self.class_of(messages, index), sender);
                keys.into_iter().for_each(|keys| self.remember_keys(&arrival, messages, sender, keys));
                continue;
            }
            let dead_letter = self.settings.overflow == Overflow::RejectPublishDlx && sender != Sender::Operator;
            if dead_letter {
                let arrival = self.append_alike(messages, index..index + 1, self.class_of(messages, index), sender);
                let run = Run::single(arrival.block, arrival.index.into());
                self.core.backlog.edit(run.block, |block| block.take(run));
                self.turn_away(run, Exit::Refused);
            }
            refused(index, dead_letter && self.settings.dead_letter.is_some());
        }
    }

    /// Whether a message would be taken in with no journal record, no look at its key and no chance of a refusal.
    #[inline]
    pub fn takes_plainly(&self, messages: &Records, index: usize) -> bool {
        !self.is_limited() && !self.deduplicates() && self.class_of(messages, index).durability == Durability::Transient
    }

    #[inline]
    pub(super) fn is_limited(&self) -> bool {
        self.settings.max_length.or(self.settings.max_length_bytes).is_some()
    }

    fn is_full_for(&mut self, body_len: u32) -> bool {
        self.exceeds_length(1, body_len.into()) && {
            self.assign();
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
            let Some(head) = self.ready_head() else { return };
            let (run, span) = self
                .backlog()
                .get(head.block)
                .and_then(|block| block.resident_part(head))
                .expect("the head is in memory");
            let (mut count, mut bytes) = (0, 0);
            for index in run.indexes() {
                if self.exceeds_length(-count, -bytes) {
                    (count, bytes) = (count + 1, bytes + i64::from(span.entry(index).body_len));
                }
            }
            if count == 0 {
                return;
            }
            let run = run.first(count as u32);
            self.take_head(run);
            self.depart(run, DeathReason::MaxLen);
        }
    }

    #[inline]
    pub(super) fn class_of(&self, messages: &Records, index: usize) -> Class {
        let (persistent, priority) = messages.class(index);
        let durability = Durability::when(self.stored && (persistent || self.settings.quorum || self.holds_delayed));
        match self.settings.quorum {
            true => Class { durability, priority: (priority > HIGHEST_NORMAL_PRIORITY).into() },
            false => Class { durability, priority: priority.min(self.settings.max_priority) },
        }
    }

    #[inline]
    fn append(&mut self, messages: &Records, range: Range<usize>, sender: Sender) {
        self.append_each(messages, range, sender, |_, _| {});
    }

    /// Calls `arrived` with each stretch that has joined a block.
    #[inline]
    pub(super) fn append_each(
        &mut self,
        messages: &Records,
        mut range: Range<usize>,
        sender: Sender,
        mut arrived: impl FnMut(&mut Self, &Arrival),
    ) {
        while !range.is_empty() {
            let class = self.class_of(messages, range.start);
            let differs = |index: &usize| self.class_of(messages, *index) != class;
            let uniform = !self.stored && self.settings.max_priority == 0;
            let end = if uniform { range.end } else { range.clone().find(differs).unwrap_or(range.end) };
            while range.start < end {
                let arrival = self.append_alike(messages, range.start..end, class, sender);
                arrived(self, &arrival);
                range.start += usize::from(arrival.count);
            }
        }
    }

    #[inline]
    fn append_alike(&mut self, messages: &Records, range: Range<usize>, class: Class, sender: Sender) -> Arrival {
        let queue_ttl = self.settings.message_ttl.map_or(NEVER, micros);
        let arrival = self.add_to_open_block(messages, range, class, queue_ttl, sender != Sender::Publisher);
        self.counters.published += u64::from(arrival.count);
        arrival
    }

    /// Appends as many messages of one class as the open block of their priority has room for. `is_moved` says that
    /// they come from another queue.
    #[inline]
    pub(super) fn add_to_open_block(
        &mut self,
        messages: &Records,
        range: Range<usize>,
        class: Class,
        queue_ttl: Micros,
        is_moved: bool,
    ) -> Arrival {
        let at = self.open_block(class.priority);
        let open = &mut self.open[at];
        let fitting = range.start..range.end.min(range.start + BLOCK_LEN - open.len);
        let count = messages.count_to_fill(fitting, self.block_size - open.size);
        let (block, index, first) = (open.id, open.len as u16, range.start as u32);
        let arrival = Arrival { block, index, first, count: count as u16, at: self.now, queue_ttl };
        (open.len, open.size) = (open.len + count, open.size + messages.size_of(arrival.messages()));
        if open.len == BLOCK_LEN || open.size >= self.block_size {
            self.open.swap_remove(at);
        }
        self.change_with(QueueChange::Append(arrival), class.durability, messages);
        if class.durability == Durability::Durable {
            self.cover_arrival(&arrival, is_moved);
        }
        arrival
    }

    /// Its place in the list of open blocks.
    #[inline]
    fn open_block(&mut self, priority: u8) -> usize {
        let fresh = OpenBlock { id: block_id(priority, self.core.blocks_made()), len: 0, size: 0 };
        let Some(at) = self.open.iter().position(|open| priority_of(open.id) == priority) else {
            self.open.push(fresh);
            return self.open.len() - 1;
        };
        // A block ends with its last live message, though it may have room.
        if self.backlog().get(self.open[at].id).is_none() {
            self.open[at] = fresh;
        }
        at
    }
}
