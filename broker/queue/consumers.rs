//! A queue's consumers, and whose turn it is.
//!
//! Assigning a message only notes it as the consumer's. Its connection collects the bytes when it has room for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::HashMap;
use slab::Slab;

use crate::store::{BlockId, Run, Span};

/// What a message counts for, besides its body, against the bytes assigned and not yet collected.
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

/// Sorts by seniority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId {
    serial: u32,
    slot: u32,
}

pub struct Consumer {
    pub spec: ConsumerSpec,
    serial: u32,
    /// Runs that are this consumer's and not yet collected, each with its weight.
    assigned: VecDeque<(Run, u64)>,
    assigned_weight: u64,
    /// Messages assigned and not yet settled.
    unsettled: u32,
    /// How many of those count against the shared limit.
    borrowed: u32,
    in_turn: bool,
    /// It is about to be removed, and is assigned nothing more.
    pub suspended: bool,
    /// The recipient has been told of deliveries, and has not yet found that there are no more.
    pub notified: bool,
}

/// How far ahead of their connections consumers may be assigned to.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub uncollected_bytes: u64,
    /// For a consumer with no prefetch limit.
    pub unsettled: u32,
}

impl Consumer {
    /// Assigns as much of `run` as there is room for.
    #[inline]
    fn accept(&mut self, run: Run, span: &Span, allowance: Allowance) -> Option<Run> {
        if self.assigned_weight >= allowance.uncollected_bytes || self.suspended {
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
        let weight = run.indexes().map(|index| u64::from(span.entry(index).body_len) + MESSAGE_OVERHEAD).sum();
        self.assigned_weight += weight;
        match self.assigned.back_mut().and_then(|(last, total)| last.absorb(run).then_some(total)) {
            Some(total) => *total += weight,
            None => self.assigned.push_back((run, weight)),
        }
        self.notify();
        Some(run)
    }

    #[inline]
    pub fn notify(&mut self) {
        if !self.notified && !self.assigned.is_empty() {
            self.notified = true;
            self.spec.recipient.deliveries_wait();
        }
    }

    #[inline]
    pub fn next_assigned(&self) -> Option<Run> {
        self.assigned.front().map(|(run, _)| *run)
    }

    /// Takes `front`, which is all or the start of the next assigned run, off the list.
    #[inline]
    pub fn pop_assigned(&mut self, front: Run) {
        let Some((run, weight)) = self.assigned.front_mut() else { return };
        let share = *weight * u64::from(front.count()) / u64::from(run.count());
        (*run, *weight) = (run.without(front.mask), *weight - share);
        self.assigned_weight -= share;
        self.assigned.pop_front_if(|(run, _)| run.mask == 0);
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

    /// Counts against a shared limit that was set after they were assigned the messages that are still unsettled.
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
    turns: BTreeMap<Reverse<i64>, VecDeque<ConsumerId>>,
    /// Removed consumers are left in `turns` to be passed over, until there have been as many as remain.
    removed: usize,
    serials: u32,
    exclusive: bool,
    single_active: bool,
    active: Option<ConsumerId>,
    /// Those who wait to be the single active one: by priority, and then by seniority.
    standby: BTreeSet<(Reverse<i64>, ConsumerId)>,
    /// Whether a standby consumer of higher priority takes over from the active one, as in quorum queues.
    preempts: bool,
    /// Cancelled consumers whose unsettled messages still count against their channel's prefetch limit.
    cancelled: HashMap<ConsumerId, Consumer>,
}

impl Consumers {
    pub fn new(single_active: bool, preempts: bool) -> Self {
        Self { single_active, preempts: single_active && preempts, ..Self::default() }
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
        !self.is_empty() && (exclusive || self.exclusive)
    }

    pub fn add(&mut self, spec: ConsumerSpec) -> ConsumerId {
        self.serials = self.serials.wrapping_add(1);
        let (serial, priority) = (self.serials, spec.priority);
        self.exclusive = spec.exclusive;
        spec.recipient.set_active(!self.single_active);
        let assigned = VecDeque::new();
        let consumer = Consumer {
            spec,
            serial,
            assigned,
            assigned_weight: 0,
            unsettled: 0,
            borrowed: 0,
            in_turn: false,
            suspended: false,
            notified: false,
        };
        let id = ConsumerId { slot: self.all.insert(consumer) as u32, serial };
        self.standby.extend(self.single_active.then_some((Reverse(priority), id)));
        self.elect();
        self.hand_over();
        self.offer_turn(id);
        id
    }

    /// Returns what the consumer was assigned and never collected.
    pub fn remove(&mut self, id: ConsumerId) -> Vec<Run> {
        if self.get(id).is_none() {
            return Vec::new();
        }
        let mut consumer = self.all.remove(id.slot as usize);
        let uncollected: Vec<_> = std::mem::take(&mut consumer.assigned).into_iter().map(|(run, _)| run).collect();
        consumer.credit(uncollected.iter().map(|run| run.count()).sum());
        self.removed += 1;
        if self.removed > self.all.len() {
            self.removed = 0;
            let is_present =
                |id: &ConsumerId| self.all.get(id.slot as usize).is_some_and(|one| one.serial == id.serial);
            self.turns.values_mut().for_each(|level| level.retain(is_present));
            self.turns.retain(|_, level| !level.is_empty());
        }
        self.standby.remove(&(Reverse(consumer.spec.priority), id));
        self.active.take_if(|active| *active == id);
        self.elect();
        // It may have been the one that the active consumer was making way for.
        self.active.into_iter().for_each(|active| self.offer_turn(active));
        if consumer.borrowed > 0 {
            self.cancelled.insert(id, consumer);
        }
        uncollected
    }

    /// Gives back the credit of `count` messages that were delivered to a consumer, which may be cancelled by now.
    #[inline]
    pub fn credit(&mut self, id: ConsumerId, count: u32) {
        if let Some(consumer) = self.get(id) {
            consumer.credit(count);
            // Shared credit is the channel's to hand out, or this queue would starve its others.
            if !consumer.spec.shared.is_limited() {
                self.offer_turn(id);
            }
        } else if let Some(consumer) = self.cancelled.get_mut(&id) {
            consumer.credit(count);
            if consumer.borrowed == 0 {
                self.cancelled.remove(&id);
            }
        }
    }

    /// Tells every consumer that the queue is gone, and frees their channels' credit.
    pub fn dismiss(&mut self) {
        let mut dismissed = std::mem::take(self);
        dismissed.cancelled.values_mut().for_each(|consumer| consumer.credit(consumer.unsettled));
        for consumer in dismissed.iter_mut() {
            consumer.credit(consumer.unsettled);
            consumer.spec.recipient.queue_deleted();
        }
    }

    /// Whether the active consumer is assigned nothing more, because one of higher priority is waiting.
    #[inline]
    fn is_handing_over(&self) -> bool {
        let priority_of = |id: ConsumerId| self.all[id.slot as usize].spec.priority;
        self.preempts
            && self.standby.first().zip(self.active).is_some_and(|((best, _), active)| best.0 > priority_of(active))
    }

    /// Completes such a hand-over once the active consumer holds nothing, so that two never work at once.
    #[inline]
    pub fn hand_over(&mut self) {
        let Some(id) = self.active.filter(|_| self.is_handing_over()) else { return };
        let active = &mut self.all[id.slot as usize];
        if active.in_turn {
            active.in_turn = false;
            self.turns.clear();
        }
        if active.unsettled == 0 && active.assigned.is_empty() {
            active.spec.recipient.set_active(false);
            self.standby.insert((Reverse(active.spec.priority), id));
            self.active = None;
            self.elect();
        }
    }

    /// On a single-active-consumer queue, fills the vacancy.
    fn elect(&mut self) {
        if self.active.is_none()
            && let Some((_, id)) = self.standby.pop_first()
        {
            self.all[id.slot as usize].spec.recipient.set_active(true);
            self.active = Some(id);
            self.offer_turn(id);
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
    pub fn assigned_blocks(&self) -> impl Iterator<Item = BlockId> {
        self.all.iter().flat_map(|(_, consumer)| &consumer.assigned).map(|(run, _)| run.block)
    }

    /// Puts a consumer that may have room back in the rotation.
    #[inline]
    pub fn offer_turn(&mut self, id: ConsumerId) {
        let eligible = !self.single_active || (self.active == Some(id) && !self.is_handing_over());
        let Some(consumer) = self.get(id).filter(|consumer| eligible && !consumer.in_turn) else { return };
        consumer.in_turn = true;
        let priority = Reverse(consumer.spec.priority);
        self.turns.entry(priority).or_default().push_back(id);
    }

    pub fn offer_all_turns(&mut self) {
        let ids = self.all.iter().map(|(slot, consumer)| ConsumerId { slot: slot as u32, serial: consumer.serial });
        ids.collect::<Vec<_>>().into_iter().for_each(|id| self.offer_turn(id));
    }

    /// Assigns `run` round robin, and returns the front of it that found a consumer.
    #[inline]
    pub fn assign(&mut self, run: Run, span: &Span, allowance: Allowance) -> Run {
        let mut rest = run;
        while rest.mask != 0
            && let Some(mut first) = self.turns.first_entry()
        {
            let level = first.get_mut();
            let id = level.pop_front().expect("no level is empty");
            let share = if level.is_empty() { rest } else { rest.with_mask(rest.mask & rest.mask.wrapping_neg()) };
            if let Some(consumer) = self.all.get_mut(id.slot as usize).filter(|consumer| consumer.serial == id.serial) {
                match consumer.accept(share, span, allowance) {
                    Some(assigned) => {
                        rest.mask &= !assigned.mask;
                        level.push_back(id);
                    }
                    None => consumer.in_turn = false,
                }
            }
            if level.is_empty() {
                first.remove();
            }
        }
        run.with_mask(run.mask & !rest.mask)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Body, Envelope, Records};

    struct Unheard;

    impl Recipient for Unheard {
        fn deliveries_wait(&self) {}
        fn queue_deleted(&self) {}
        fn set_active(&self, _: bool) {}
    }

    #[test]
    fn whoever_comes_and_goes_a_message_is_assigned_to_the_one_whose_turn_it_is() {
        let mut records = Records::default();
        records.push(&Envelope::default(), Body::Borrowed(b""), 0);
        let span = Span { first: 0, records: Arc::new(records) };
        let (run, allowance) = (Run::single(0, 0), Allowance { uncollected_bytes: 1, unsettled: 1 });
        for seed in 0..200 {
            let (mut random, single_active) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
            let mut consumers = Consumers::new(single_active, false);
            // In the order of their turns, which for a single active consumer is that of their arrival.
            let (mut model, mut active) = (Vec::<(ConsumerId, i64)>::new(), None);
            for _ in 0..200 {
                let best = |model: &[(ConsumerId, i64)]| model.iter().copied().min_by_key(|(_, priority)| -priority);
                match random.u8(0..3) {
                    0 => {
                        let (recipient, priority, shared) = (Arc::new(Unheard), random.i64(-1..2), Arc::default());
                        let spec =
                            ConsumerSpec { recipient, no_ack: true, exclusive: false, priority, prefetch: 0, shared };
                        model.push((consumers.add(spec), priority));
                    }
                    1 if !model.is_empty() => _ = consumers.remove(model.remove(random.usize(..model.len())).0),
                    _ => {
                        let next = if single_active { active } else { best(&model) };
                        assert_eq!(consumers.assign(run, &span, allowance) == run, next.is_some());
                        if let Some(next) = next {
                            let consumer = consumers.get(next.0).unwrap();
                            assert_eq!(consumer.next_assigned(), Some(run), "seed {seed}");
                            consumer.pop_assigned(run);
                            model.sort_by_key(|one| *one == next);
                        }
                    }
                }
                active = active.filter(|active| model.contains(active)).or(best(&model));
                assert!(consumers.turns.values().map(VecDeque::len).sum::<usize>() <= 2 * model.len(), "seed {seed}");
            }
        }
    }
}
