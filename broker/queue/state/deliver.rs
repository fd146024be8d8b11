//! Messages going out: to consumers, and to `basic.get`.

use std::task::Waker;

use super::State;
use crate::ledger::Pressure;
use crate::queue::consumers::{Allowance, ConsumerId, ConsumerSpec};
use crate::queue::core::Block;
use crate::store::{BlockId, Committed, Message, Position, Run, Span, block_id, priority_of};

/// How much may be assigned to a consumer ahead of its connection. Past it, the others get its turns.
const UNCOLLECTED_BYTES: u64 = 1 << 20;
/// The same where what no consumer takes may be dropped, so that a burst is not lost to one that has credit.
const UNCOLLECTED_BYTES_BEFORE_DROPPING: u64 = 16 << 20;
const UNCOLLECTED_BYTES_WHILE_PAGING: u64 = 64 << 10;
/// Even on disk an unacknowledged message takes a few bytes of memory, so under the alarm "no limit" means this.
const UNSETTLED_UNDER_ALARM: u32 = u16::MAX as u32;
/// A quorum queue delivers this many messages of high priority for each older one of normal priority.
const HIGH_FOR_EACH_NORMAL: u32 = 2;

/// Messages being handed to a client.
pub struct Delivery<'a> {
    pub run: Run,
    /// What must be committed before the client gets them.
    pub after: Option<Position>,
    block: &'a Block,
    span: &'a Span,
    redelivered: u64,
}

impl<'a> Delivery<'a> {
    /// Each message, whether it may have been delivered before, and how often it was counted as requeued.
    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = (Message<'a>, bool, u32)> {
        let (block, records, first) = (self.block, &*self.span.records, self.span.first);
        self.run.indexes().map(
            #[inline(always)]
            move |index| {
                let message = records.get(index - first);
                let redelivered = self.redelivered >> (index % 64) & 1 == 1 || message.envelope.redelivered;
                (message, redelivered, if redelivered { block.delivery_count(index) } else { 0 })
            },
        )
    }
}

#[derive(Debug, PartialEq)]
pub enum Fetched {
    Delivered,
    Empty,
    /// The head is being read from disk. Ask again when woken.
    Loading,
}

/// Why a consumer's connection has stopped collecting.
#[derive(PartialEq)]
pub(in crate::queue) enum Collected {
    /// It has all that was assigned to it, and so far has room for more.
    All,
    /// It has no room for more.
    Full,
    /// The next messages are being read from disk, or the consumer is gone.
    Waiting,
}

impl State {
    /// Returns `None` if an exclusive consumer, present or wanted, stands in the way.
    pub fn add_consumer(&mut self, spec: ConsumerSpec) -> Option<ConsumerId> {
        (!self.consumers.excludes(spec.exclusive)).then(|| self.consumers.add(spec))
    }

    /// Assigns nothing more to a consumer, which keeps its place until it is removed.
    pub fn suspend_consumer(&mut self, id: ConsumerId) {
        self.consumers.get(id).into_iter().for_each(|consumer| consumer.suspended = true);
    }

    /// Its unacknowledged messages stay so.
    pub fn remove_consumer(&mut self, id: ConsumerId) {
        for run in self.consumers.remove(id) {
            self.put_back(run);
        }
        self.touch();
    }

    /// Looks again at how much a consumer may be assigned, after a change to its own prefetch or its channel's.
    pub fn reconsider(&mut self, id: ConsumerId, prefetch: Option<u16>) {
        if let Some(consumer) = self.consumers.get(id) {
            consumer.spec.prefetch = prefetch.unwrap_or(consumer.spec.prefetch);
            consumer.join_shared_limit();
            self.consumers.offer_turn(id);
        }
    }

    /// In a quorum queue that has ready messages of both priorities, the first blocks of the high and the normal ones.
    #[inline]
    pub(super) fn rivals(&self) -> Option<(BlockId, BlockId)> {
        let high = self.backlog().first_ready().filter(|first| self.settings.quorum && priority_of(*first) > 0)?;
        Some((high, self.backlog().with_ready(block_id(0, 0)).next()?))
    }

    /// The block whose turn it is, and how many messages it may give before that is looked at again.
    #[inline]
    fn next_in_turn(&self) -> Option<(BlockId, u32)> {
        let Some((high, normal)) = self.rivals() else { return Some((self.backlog().first_ready()?, u32::MAX)) };
        Some(match self.high_streak {
            streak @ ..HIGH_FOR_EACH_NORMAL => (high, HIGH_FOR_EACH_NORMAL - streak),
            _ if self.published_at(normal) <= self.published_at(high) => (normal, 1),
            _ => (high, 1),
        })
    }

    fn count_turn(&mut self, block: BlockId, count: u32, had_rival: bool) {
        self.high_streak = if had_rival && priority_of(block) > 0 { self.high_streak.saturating_add(count) } else { 0 };
    }

    /// The first ready messages, in one span and none of them expired. `None` if there are none, or they must first
    /// be read.
    #[inline]
    pub(super) fn ready_head(&mut self) -> Option<Run> {
        loop {
            let (id, most) = self.next_in_turn()?;
            let Some(block) = self.backlog().get(id) else {
                self.want(id, 0);
                return None;
            };
            let head = block.head(id)?;
            let Some((run, _)) = block.resident_part(head) else {
                self.want(id, head.start());
                return None;
            };
            if block.due() >= self.now || !self.expire_head(run) {
                return Some(run.first(most));
            }
        }
    }

    /// Takes the front of what [`State::ready_head`] gave.
    pub(super) fn take_head(&mut self, run: Run) {
        self.count_turn(run.block, run.count(), self.rivals().is_some());
        self.core.backlog.edit(run.block, |block| block.take(run));
    }

    /// Notes ready messages as the consumers' that have credit, round robin.
    #[inline]
    pub(in crate::queue) fn assign(&mut self) {
        if self.totals().ready == 0 || !self.consumers.any_may_have_room() {
            return;
        }
        let (allowance, now) = (self.allowance(), self.now);
        while self.consumers.any_may_have_room()
            && let Some(head) = self.ready_head()
        {
            let (has_rival, mut next, mut count, mut end) = (self.rivals().is_some(), Some(head), 0, 0);
            self.core.backlog.edit(head.block, |block| {
                while let Some((run, span)) = next.take().and_then(|run| block.resident_part(run)) {
                    let assigned = self.consumers.assign(run, span, allowance);
                    if assigned.mask != 0 {
                        block.take(assigned);
                        (count, end) = (count + assigned.count(), assigned.end());
                    }
                    if assigned == run && !has_rival && block.due() >= now {
                        next = block.head(head.block);
                    }
                }
            });
            if count > 0 {
                self.count_turn(head.block, count, has_rival);
                self.cover_assigned(head.block, end, count.into());
            }
        }
        self.read_ahead();
    }

    fn allowance(&self) -> Allowance {
        let may_drop = self.is_limited() || self.backlog().next_due() <= self.now;
        let uncollected_bytes = match self.pressure() {
            _ if may_drop => UNCOLLECTED_BYTES_BEFORE_DROPPING,
            Pressure::None => UNCOLLECTED_BYTES,
            _ => UNCOLLECTED_BYTES_WHILE_PAGING,
        };
        Allowance {
            uncollected_bytes,
            unsettled: if self.pressure() == Pressure::Alarm { UNSETTLED_UNDER_ALARM } else { u32::MAX },
        }
    }

    /// Whether the consumer has been assigned messages that it has not collected, as while they are read from disk.
    pub fn has_uncollected(&mut self, id: ConsumerId) -> bool {
        self.consumers.get(id).is_some_and(|consumer| consumer.next_assigned().is_some())
    }

    /// Has the consumer's connection told when there is next something to collect.
    pub(in crate::queue) fn await_deliveries(&mut self, id: ConsumerId) {
        self.consumers.get(id).into_iter().for_each(|consumer| consumer.notified = false);
    }

    /// Hands `send` what a consumer was assigned, for as long as it returns true.
    #[inline]
    pub(in crate::queue) fn collect_assigned(
        &mut self,
        id: ConsumerId,
        committed: Committed,
        send: &mut impl FnMut(&Delivery) -> bool,
    ) -> Collected {
        loop {
            let Some(consumer) = self.consumers.get(id) else { return Collected::Waiting };
            let Some(assigned) = consumer.next_assigned() else { return Collected::All };
            let block = self.core.backlog.get(assigned.block).expect("a taken message keeps its block");
            let unreadable = assigned.with_mask(assigned.mask & block.set_aside_in(assigned.word));
            if unreadable.mask != 0 {
                consumer.pop_assigned(unreadable);
                self.consumers.credit(id, unreadable.count());
                // No ack will come for these, so under a channel-wide limit nothing else would offer it.
                self.consumers.offer_turn(id);
                self.put_back(unreadable);
                continue;
            }
            let Some((run, _)) = block.resident_part(assigned) else {
                self.want(assigned.block, assigned.start());
                return Collected::Waiting;
            };
            consumer.pop_assigned(run);
            let no_ack = consumer.spec.no_ack;
            let has_room = self.deliver(run, no_ack, committed, &mut *send);
            self.consumers.offer_turn(id);
            if !has_room {
                return Collected::Full;
            }
        }
    }

    /// Hands `send` taken messages that are in one span. The journal must have heard of the frontier.
    #[inline]
    pub(in crate::queue) fn deliver<T>(
        &mut self,
        run: Run,
        no_ack: bool,
        committed: Committed,
        send: impl FnOnce(&Delivery) -> T,
    ) -> T {
        let after = if self.totals().durable > 0 { self.clearance(run, committed) } else { None };
        let block = self.core.backlog.annotate(run.block).expect("a taken message keeps its block");
        let redelivered = run.mask & block.word(run.word).delivered;
        block.note_delivered(run);
        let span = block.contents().span_of(run.start()).expect("a delivery is of messages in memory");
        let outcome = send(&Delivery { run, after, block, span, redelivered });
        self.counters.delivered += u64::from(run.count());
        self.counters.redelivered += u64::from(redelivered.count_ones());
        if no_ack {
            self.settle(run);
        }
        outcome
    }

    /// Takes the first ready message for `basic.get`. If it must first be read, `waker` is woken then.
    pub(in crate::queue) fn take_first(&mut self, waker: &Waker) -> Result<Run, Fetched> {
        if self.is_deleted() {
            return Err(Fetched::Empty);
        }
        self.touch();
        let Some(run) = self.ready_head().map(|head| head.first(1)) else {
            if self.totals().ready == 0 && self.bound_for_back.is_empty() {
                return Err(Fetched::Empty);
            }
            if !self.load_waiters.iter().any(|waiter| waiter.will_wake(waker)) {
                self.load_waiters.push(waker.clone());
            }
            return Err(Fetched::Loading);
        };
        self.take_head(run);
        self.cover_assigned(run.block, run.end(), 1);
        self.read_ahead();
        Ok(run)
    }
}
