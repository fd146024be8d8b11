//! Messages that leave their place: for a dead-letter exchange, out of a delayed exchange, or for the back of the queue.

use std::collections::BTreeMap;

use super::State;
use super::arrive::Class;
use crate::clock::NEVER;
use crate::queue::core::{Alike, Request};
use crate::queue::death::DeathReason;
use crate::store::{BlockId, DeliveryState, Envelope, Exit, Mask, Outcome, QueueChange, Records, Run};

/// These bound the memory and the reads of one move.
const MOVE_BYTES: u64 = 512 << 10;
const MOVE_MESSAGES: u32 = 2048;
const MOVE_READS: usize = 64;
/// Past this many, sweeps wait for the moves to catch up.
pub(super) const MOST_DEPARTING: u64 = 16 << 10;

/// Taken messages to be dead-lettered or released.
pub struct Departure {
    pub run: Run,
    pub reason: DeathReason,
    /// Those of the run that are durable here, and so must be wherever they go.
    pub durable: u64,
}

impl State {
    /// Whether messages that die here go somewhere.
    #[inline]
    pub(super) fn moves_on(&self) -> bool {
        self.settings.dead_letter.is_some() || self.holds_delayed
    }

    /// Sends taken messages on their way, or drops them if they have nowhere to go.
    #[inline]
    pub(super) fn depart(&mut self, run: Run, reason: DeathReason) {
        self.counters.died[reason as usize] += u64::from(run.count());
        if !self.moves_on() {
            return self.settle(run);
        }
        self.departing_count += u64::from(run.count());
        if !self.departing.back_mut().is_some_and(|(last, why)| *why == reason && last.absorb(run)) {
            self.departing.push_back((run, reason));
        }
    }

    /// Sends taken messages off for a reason that a new leader could not find out by itself, so the journal is told.
    pub(super) fn turn_away(&mut self, mut run: Run, exit: Exit) {
        while let Some(alike) = self.first_alike(run) {
            run = run.without(alike.run.mask);
            if self.moves_on() || exit == Exit::ToBack {
                self.set_state(&alike, alike.delivery_count, Outcome::Leaving(exit));
            }
            self.leave(alike.run, exit);
        }
    }

    /// Does with taken messages what their delivery state says.
    pub(super) fn leave(&mut self, run: Run, exit: Exit) {
        match exit {
            Exit::Rejected => self.depart(run, DeathReason::Rejected),
            Exit::OverDeliveryLimit => self.depart(run, DeathReason::DeliveryLimit),
            Exit::Refused => self.depart(run, DeathReason::MaxLen),
            Exit::ToBack if self.is_deleted() => self.settle(run),
            Exit::ToBack => self.bound_for_back.push_back(run),
        }
    }

    /// Appends again the messages that are bound for the back, with their deadlines and delivery counts.
    pub(in crate::queue) fn send_to_back(&mut self) {
        while let Some(&listed) = self.bound_for_back.front()
            && self.resent.as_ref().is_none_or(|resent| (resent.size() as u64) < MOVE_BYTES)
        {
            let Some(alike) = self.first_alike(listed.first(1)) else {
                self.pop_bound_for_back();
                continue;
            };
            let (run, block) = (alike.run, self.backlog().get(listed.block).expect("a taken message keeps its block"));
            if block.set_aside_in(run.word) & run.mask != 0 {
                self.put_back(run);
            } else if let Some(span) = block.contents().span_of(run.start()).cloned() {
                let (message, deadline) =
                    (span.records.get(run.start() - span.first), span.entry(run.start()).deadline);
                let ttl = if deadline == NEVER { NEVER } else { deadline.saturating_sub(self.now) };
                let mut resent = self.resent.take().unwrap_or_default();
                resent.push(&Envelope { redelivered: true, ..message.envelope }, message.body, ttl);
                self.append_at_back(&resent, &alike);
                self.resent = Some(resent);
                self.settle(run);
            } else {
                return self.want(run.block, run.start());
            }
            self.pop_bound_for_back();
        }
    }

    fn pop_bound_for_back(&mut self) {
        self.bound_for_back[0].mask &= self.bound_for_back[0].mask - 1;
        self.bound_for_back.pop_front_if(|run| run.mask == 0);
        self.wake_load_waiters();
    }

    /// Appends the last of `resent`, which was `old`.
    fn append_at_back(&mut self, resent: &Records, old: &Alike) {
        let (at, class) = (resent.len() - 1, Class { durability: old.durability, priority: 0 });
        let arrival = self.add_to_open_block(resent, at..at + 1, class, NEVER, false);
        let Run { block, word, mask } = Run::single(arrival.block, arrival.index.into());
        let (body_bytes, delivery_count, outcome) = (old.body_bytes, old.delivery_count, Outcome::Requeued);
        let state = DeliveryState { word, mask, body_bytes, delivery_count, outcome };
        self.change(QueueChange::SetState { block, state }, old.durability);
        self.follow_with_key(resent.get(at).envelope.properties, block, arrival.index.into(), old.durability);
    }

    #[inline]
    pub fn has_some_for_back(&self) -> bool {
        !self.bound_for_back.is_empty()
    }

    /// Whether [`State::send_to_back`] has more to do that needs no reading.
    #[inline]
    pub(in crate::queue) fn can_send_to_back(&self) -> bool {
        self.has_some_for_back() && !self.wants_reads()
    }

    /// Takes the next batch to move off the list. Returns it with what to read for it.
    pub fn next_departures(&mut self) -> (Vec<Departure>, Vec<Request>) {
        let (mut batch, mut wanted) = (Vec::<Departure>::new(), BTreeMap::<BlockId, Mask>::new());
        let (mut bytes, mut messages, mut reads) = (0, 0, 0);
        while bytes < MOVE_BYTES
            && messages < MOVE_MESSAGES
            && reads < MOVE_READS
            && let Some((listed, reason)) = self.departing.pop_front()
        {
            let Some(block) = self.backlog().get(listed.block) else {
                self.departing_count -= u64::from(listed.count());
                continue;
            };
            let word = block.word(listed.word);
            let run = listed.with_mask(listed.mask & word.live).without(block.set_aside_in(listed.word));
            if run.mask != 0 {
                (bytes, messages) = (bytes + u64::from(block.contents().body_bytes(run)), messages + run.count());
                reads += usize::from(block.must_read(run.start()) && !wanted.contains_key(&run.block));
                wanted.entry(run.block).or_default().add(run);
                batch.push(Departure { run, reason, durable: word.durable });
            }
            if run != listed {
                self.departing_count -= u64::from(listed.count() - run.count());
                self.put_back(listed.without(run.mask));
            }
        }
        self.moving = batch.iter().map(|one| one.run).collect();
        let request = |(id, wanted): (BlockId, Mask)| Some(self.backlog().get(id)?.request(id, &wanted));
        (batch, wanted.into_iter().filter_map(request).collect())
    }

    /// Lists again a batch that cannot be moved yet.
    pub fn postpone(&mut self, batch: &[Departure]) {
        self.departed(batch, &Vec::from_iter(batch.iter().map(|one| (one.run, one.reason))));
    }

    /// Notes that a batch has been dealt with, but for those of it that are `left`, which are the next to go.
    pub fn departed(&mut self, batch: &[Departure], left: &[(Run, DeathReason)]) {
        self.moving = Vec::new();
        if !self.has_ended() {
            left.iter().rev().for_each(|one| self.departing.push_front(*one));
            self.departing_count += left.iter().map(|(run, _)| u64::from(run.count())).sum::<u64>();
            self.departing_count -= batch.iter().map(|one| u64::from(one.run.count())).sum::<u64>();
        }
    }

    /// Drops dead letters that reach no queue and that there is no room to keep.
    pub fn drop_undeliverable(&mut self, runs: &[Run]) {
        self.counters.undeliverable_dropped += runs.iter().map(|run| u64::from(run.count())).sum::<u64>();
        runs.iter().for_each(|run| self.settle(*run));
    }

    #[inline]
    pub fn has_departures(&self) -> bool {
        !self.departing.is_empty()
    }
}
