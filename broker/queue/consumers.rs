//! A queue's consumers, and whose turn it is.
//!
//! Dealing a message only notes it as the consumer's. Its connection collects the bytes when it has room for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use slab::Slab;

use crate::store::{BlockId, Entry, Run};

/// What a message counts for, besides its body, against the bytes dealt and not yet collected.
const MESSAGE_OVERHEAD: u64 = 64;

/// The connection's end of a consumer. Its methods are called under the queue's lock.
pub trait Recipient: Send + Sync {
    fn deliveries_wait(&self);
    fn queue_deleted(&self);
    fn set_active(&self, active: bool);
}

/// A prefetch limit that the consumers of one channel share. Zero means none.
#[derive(Default)]
pub struct SharedPrefetch {
    limit: AtomicU32,
    used: AtomicU32,
}

impl SharedPrefetch {
    pub fn set_limit(&self, limit: u16) {
        self.limit.store(limit.into(), Relaxed);
    }

    #[inline]
    pub fn is_limited(&self) -> bool {
        self.limit.load(Relaxed) > 0
    }

    fn borrow(&self, wanted: u32) -> u32 {
        let granted = |used: u32| wanted.min(self.limit.load(Relaxed).saturating_sub(used));
        let mut outcome = 0;
        _ = self.used.fetch_update(Relaxed, Relaxed, |used| {
            outcome = granted(used);
            Some(used + outcome)
        });
        outcome
    }
}

pub struct ConsumerSpec {
    pub recipient: Arc<dyn Recipient>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    /// Zero means no limit.
    pub prefetch: u16,
    pub shared: Arc<SharedPrefetch>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsumerId {
    slot: u32,
    serial: u32,
}

pub struct Consumer {
    pub spec: ConsumerSpec,
    serial: u32,
    /// Runs that are this consumer's and not yet collected, each with its weight.
    dealt: VecDeque<(Run, u64)>,
    dealt_weight: u64,
    /// Messages dealt and not yet settled.
    unsettled: u32,
    /// How many of those count against the shared limit.
    borrowed: u32,
    in_turn: bool,
    /// It is about to be removed, and is dealt nothing more.
    pub suspended: bool,
    /// The recipient has been told of deliveries, and has not yet found that there are no more.
    pub notified: bool,
}

/// How far ahead of their connections consumers may be dealt to.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub uncollected_bytes: u64,
    /// For a consumer with no prefetch limit.
    pub unsettled: u32,
}

impl Consumer {
    /// Deals as much of `run` as there is room for.
    #[inline]
    fn accept(&mut self, run: Run, entries: &[Entry], allowance: Allowance) -> Option<Run> {
        if self.dealt_weight >= allowance.uncollected_bytes || self.suspended {
            return None;
        }
        let mut count = run.count();
        if !self.spec.no_ack {
            let limit = if self.spec.prefetch == 0 { allowance.unsettled } else { self.spec.prefetch.into() };
            count = count.min(limit.saturating_sub(self.unsettled));
            if self.spec.shared.is_limited() {
                count = self.spec.shared.borrow(count);
                self.borrowed += count;
            }
            self.unsettled += count;
        }
        let run = (count > 0).then(|| run.first(count))?;
        let weight = run.indexes().map(|index| u64::from(entries[index].body_len) + MESSAGE_OVERHEAD).sum();
        self.dealt_weight += weight;
        match self.dealt.back_mut().and_then(|(last, total)| last.absorb(run).then_some(total)) {
            Some(total) => *total += weight,
            None => self.dealt.push_back((run, weight)),
        }
        self.notify();
        Some(run)
    }

    #[inline]
    pub fn notify(&mut self) {
        if !self.notified && !self.dealt.is_empty() {
            self.notified = true;
            self.spec.recipient.deliveries_wait();
        }
    }

    #[inline]
    pub fn next_dealt(&self) -> Option<Run> {
        self.dealt.front().map(|(run, _)| *run)
    }

    #[inline]
    pub fn pop_dealt(&mut self) {
        self.dealt_weight -= self.dealt.pop_front().map_or(0, |(_, weight)| weight);
    }

    /// Gives back the credit of `count` messages.
    #[inline]
    pub fn credit(&mut self, count: u32) {
        self.unsettled = self.unsettled.saturating_sub(count);
        let returned = count.min(self.borrowed);
        if returned > 0 {
            self.borrowed -= returned;
            self.spec.shared.used.fetch_sub(returned, Relaxed);
        }
    }

    /// Counts against a shared limit that was set after they were dealt the messages that are still unsettled.
    pub fn join_shared_limit(&mut self) {
        if self.spec.shared.is_limited() && self.borrowed < self.unsettled {
            self.spec.shared.used.fetch_add(self.unsettled - self.borrowed, Relaxed);
            self.borrowed = self.unsettled;
        }
    }
}

#[derive(Default)]
pub struct Consumers {
    all: Slab<Consumer>,
    /// For each priority, highest first, those who may have room, in turn. No level is empty.
    turns: Vec<(i64, VecDeque<u32>)>,
    serials: u32,
    single_active: bool,
    active: Option<u32>,
}

impl Consumers {
    pub fn new(single_active: bool) -> Self {
        Self { single_active, ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    #[inline]
    pub fn any_may_have_room(&self) -> bool {
        !self.turns.is_empty()
    }

    /// Whether an exclusive consumer, present or wanted, stands in the way of another.
    pub fn excludes(&self, exclusive: bool) -> bool {
        self.all.iter().next().is_some_and(|(_, first)| exclusive || first.spec.exclusive)
    }

    pub fn add(&mut self, spec: ConsumerSpec) -> ConsumerId {
        self.serials = self.serials.wrapping_add(1);
        let serial = self.serials;
        spec.recipient.set_active(!self.single_active);
        let dealt = VecDeque::new();
        let consumer = Consumer {
            spec,
            serial,
            dealt,
            dealt_weight: 0,
            unsettled: 0,
            borrowed: 0,
            in_turn: false,
            suspended: false,
            notified: false,
        };
        let id = ConsumerId { slot: self.all.insert(consumer) as u32, serial };
        self.elect();
        self.offer_turn(id);
        id
    }

    /// Returns what the consumer was dealt and never collected.
    pub fn remove(&mut self, id: ConsumerId) -> Vec<Run> {
        if self.get(id).is_none() {
            return Vec::new();
        }
        let mut consumer = self.all.remove(id.slot as usize);
        consumer.credit(consumer.borrowed);
        if consumer.in_turn {
            self.turns.iter_mut().for_each(|(_, level)| level.retain(|slot| *slot != id.slot));
            self.turns.retain(|(_, level)| !level.is_empty());
        }
        self.active.take_if(|active| *active == id.slot);
        self.elect();
        consumer.dealt.into_iter().map(|(run, _)| run).collect()
    }

    /// On a single-active-consumer queue, fills the vacancy: by priority, and then by seniority.
    fn elect(&mut self) {
        if self.single_active && self.active.is_none() {
            let rank =
                |(_, consumer): &(usize, &Consumer)| (std::cmp::Reverse(consumer.spec.priority), consumer.serial);
            if let Some((slot, consumer)) = self.all.iter().min_by_key(rank) {
                consumer.spec.recipient.set_active(true);
                self.active = Some(slot as u32);
                self.offer_turn(ConsumerId { slot: slot as u32, serial: consumer.serial });
            }
        }
    }

    #[inline]
    pub fn get(&mut self, id: ConsumerId) -> Option<&mut Consumer> {
        self.all.get_mut(id.slot as usize).filter(|consumer| consumer.serial == id.serial)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Consumer> {
        self.all.iter_mut().map(|(_, consumer)| consumer)
    }

    /// The blocks that some consumer is about to collect from.
    pub fn dealt_blocks(&self) -> impl Iterator<Item = BlockId> {
        self.all.iter().flat_map(|(_, consumer)| &consumer.dealt).map(|(run, _)| run.block)
    }

    /// Puts a consumer that may have room back in the rotation.
    #[inline]
    pub fn offer_turn(&mut self, id: ConsumerId) {
        let eligible = !self.single_active || self.active == Some(id.slot);
        let Some(consumer) = self.get(id).filter(|consumer| eligible && !consumer.in_turn) else { return };
        consumer.in_turn = true;
        let priority = consumer.spec.priority;
        match self.turns.binary_search_by(|(level, _)| priority.cmp(level)) {
            Ok(at) => self.turns[at].1.push_back(id.slot),
            Err(at) => self.turns.insert(at, (priority, VecDeque::from([id.slot]))),
        }
    }

    pub fn offer_all_turns(&mut self) {
        let ids = self.all.iter().map(|(slot, consumer)| ConsumerId { slot: slot as u32, serial: consumer.serial });
        ids.collect::<Vec<_>>().into_iter().for_each(|id| self.offer_turn(id));
    }

    /// Deals `run` round robin, and returns the front of it that found a consumer.
    #[inline]
    pub fn deal(&mut self, run: Run, entries: &[Entry], allowance: Allowance) -> Run {
        let mut rest = run;
        while rest.mask != 0
            && let Some((_, level)) = self.turns.first_mut()
        {
            let slot = level.pop_front().expect("no level is empty");
            let consumer = &mut self.all[slot as usize];
            let share = if level.is_empty() { rest } else { rest.with_mask(rest.mask & rest.mask.wrapping_neg()) };
            if let Some(dealt) = consumer.accept(share, entries, allowance) {
                rest.mask &= !dealt.mask;
                level.push_back(slot);
            } else {
                consumer.in_turn = false;
                if level.is_empty() {
                    self.turns.remove(0);
                }
            }
        }
        run.with_mask(run.mask & !rest.mask)
    }
}
