//! Messages going out: to consumers, and to `basic.get`.

use std::task::Waker;

use super::{Pressure, State};
use crate::queue::block::Block;
use crate::queue::consumers::{Allowance, ConsumerId, ConsumerSpec};
use crate::store::{Message, Run};

/// How much may be dealt to a consumer ahead of its connection. Past it, the others get its turns.
const UNCOLLECTED_BYTES: u64 = 1 << 20;
/// The same where what no consumer takes may be dropped, so that a burst is not lost to one that has credit.
const UNCOLLECTED_BYTES_BEFORE_DROPPING: u64 = 16 << 20;
const UNCOLLECTED_BYTES_WHILE_PAGING: u64 = 64 << 10;
/// Even on disk an unacknowledged message takes a few bytes of memory, so under the alarm "no limit" means this.
const UNSETTLED_UNDER_ALARM: u32 = u16::MAX as u32;

/// Messages being handed to a client.
pub struct Delivery<'a> {
    pub run: Run,
    block: &'a Block,
    redelivered: u64,
}

impl<'a> Delivery<'a> {
    fn new(run: Run, block: &'a Block) -> Self {
        let word = block.word(run.word);
        Self { run: run.with_mask(run.mask & word.live), block, redelivered: run.mask & word.live & word.redelivered }
    }

    /// Each message, whether it may have been delivered before, and how often it was counted as requeued.
    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = (Message<'a>, bool, u32)> {
        let records = self.block.records().expect("a delivery is of a block in memory");
        self.run.indexes().map(|index| {
            let redelivered = self.redelivered >> (index % 64) & 1 == 1;
            let mark = if redelivered { self.block.mark(index) } else { None };
            let message = records.get(index);
            (message, redelivered || message.envelope.redelivered, mark.map_or(0, |mark| mark.delivery_count))
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum Fetched {
    Delivered,
    Empty,
    /// The head is being read from disk. Ask again when woken.
    Loading,
}

impl State {
    /// Returns `None` if an exclusive consumer, present or wanted, stands in the way.
    pub fn add_consumer(&mut self, spec: ConsumerSpec) -> Option<ConsumerId> {
        (!self.consumers.excludes(spec.exclusive)).then(|| self.consumers.add(spec))
    }

    /// Deals nothing more to a consumer, which keeps its place until it is removed.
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

    /// Looks again at how much a consumer may be dealt, after a change to its own prefetch or its channel's.
    pub fn reconsider(&mut self, id: ConsumerId, prefetch: Option<u16>) {
        if let Some(consumer) = self.consumers.get(id) {
            consumer.spec.prefetch = prefetch.unwrap_or(consumer.spec.prefetch);
            consumer.join_shared_limit();
            self.consumers.offer_turn(id);
        }
    }

    /// The first ready messages, none of them expired. `None` if there are none, or they must first be read.
    #[inline]
    pub(super) fn ready_head(&mut self) -> Option<Run> {
        loop {
            let id = self.backlog.with_ready().next()?;
            let block = self.backlog.get(id)?;
            if block.records().is_none() {
                self.want(id);
                return None;
            }
            if block.due >= self.now {
                return block.runs(id, |word| word.ready).next();
            }
            self.sweep_resident(id, self.now - 1);
        }
    }

    #[inline]
    pub(super) fn dispatch(&mut self) {
        if self.totals().ready == 0 || !self.consumers.any_may_have_room() {
            return;
        }
        let allowance = self.allowance();
        while self.consumers.any_may_have_room()
            && let Some(head) = self.ready_head()
        {
            self.backlog.edit(head.block, |block| {
                for word in head.word..block.word_count() {
                    let ready = Run { word, mask: block.word(word).ready, ..head };
                    let entries = block.records().map_or(&[][..], |records| records.entries());
                    let dealt = self.consumers.deal(ready, entries, allowance);
                    block.take(dealt);
                    if dealt != ready {
                        break;
                    }
                }
            });
        }
        self.read_ahead();
    }

    fn allowance(&self) -> Allowance {
        let settings = &self.settings;
        let may_drop =
            settings.max_length.or(settings.max_length_bytes).is_some() || self.backlog.next_due() <= self.now;
        let uncollected_bytes = match self.pressure {
            _ if may_drop => UNCOLLECTED_BYTES_BEFORE_DROPPING,
            Pressure::None => UNCOLLECTED_BYTES,
            _ => UNCOLLECTED_BYTES_WHILE_PAGING,
        };
        Allowance {
            uncollected_bytes,
            unsettled: if self.pressure == Pressure::Alarm { UNSETTLED_UNDER_ALARM } else { u32::MAX },
        }
    }

    /// Whether the consumer has been dealt messages that it has not collected, as while they are read from disk.
    pub fn has_uncollected(&mut self, id: ConsumerId) -> bool {
        self.consumers.get(id).is_some_and(|consumer| consumer.next_dealt().is_some())
    }

    /// Hands `send` what a consumer was dealt, for as long as it returns true.
    /// Returns whether more is waiting; if not, the recipient is told when there is.
    #[inline]
    pub fn collect(&mut self, id: ConsumerId, mut send: impl FnMut(&Delivery) -> bool) -> bool {
        let mut has_room = true;
        loop {
            let Some(consumer) = self.consumers.get(id) else { return false };
            let Some(run) = consumer.next_dealt() else {
                self.dispatch();
                match self.consumers.get(id) {
                    Some(consumer) if consumer.next_dealt().is_some() => continue,
                    Some(consumer) => consumer.notified = false,
                    None => {}
                }
                return false;
            };
            if !has_room {
                return true;
            }
            let block = self.backlog.get(run.block);
            if block.is_some_and(|block| block.records().is_none()) {
                consumer.notified = false;
                self.want(run.block);
                return false;
            }
            consumer.pop_dealt();
            // Messages are missing from a run if they were found damaged since it was dealt.
            let delivery = block.map(|block| Delivery::new(run, block));
            let (sent, redelivered) = delivery.as_ref().map_or((0, 0), |sent| (sent.run.count(), sent.redelivered));
            consumer.credit(run.count() - sent);
            let no_ack = consumer.spec.no_ack;
            if let Some(delivery) = delivery.filter(|_| sent > 0) {
                has_room = send(&delivery);
                self.delivered(run, sent, redelivered, no_ack);
            }
            self.consumers.offer_turn(id);
        }
    }

    #[inline]
    fn delivered(&mut self, run: Run, count: u32, redelivered: u64, no_ack: bool) {
        self.counters.delivered += u64::from(count);
        self.counters.redelivered += u64::from(redelivered.count_ones());
        if no_ack {
            self.settle(run);
        }
    }

    /// Hands `send` the first ready message, and the number left behind it.
    pub fn get(&mut self, no_ack: bool, waker: &Waker, send: impl FnOnce(&Delivery, u64)) -> Fetched {
        if self.is_deleted() {
            return Fetched::Empty;
        }
        self.touch();
        let Some(run) = self.ready_head().map(|head| head.first(1)) else {
            if self.totals().ready == 0 {
                return Fetched::Empty;
            }
            if !self.load_waiters.iter().any(|waiter| waiter.will_wake(waker)) {
                self.load_waiters.push(waker.clone());
            }
            return Fetched::Loading;
        };
        self.backlog.edit(run.block, |block| block.take(run));
        let delivery = Delivery::new(run, self.backlog.get(run.block).expect("a taken message keeps its block"));
        send(&delivery, self.totals().ready);
        self.delivered(run, 1, delivery.redelivered, no_ack);
        self.read_ahead();
        Fetched::Delivered
    }
}
