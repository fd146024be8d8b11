//! The end of a queue: going unused, being deleted, and sending its last dead letters.

use foldhash::HashMap;

use super::State;
use crate::clock::{Micros, NEVER, micros};
use crate::queue::core::{Durability, OVERHEAD_BYTES, Word};
use crate::store::QueueChange;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Life {
    #[default]
    Open,
    /// Deleted, and sending the dead letters that were pending then. Its time stands still, so no more come due.
    Draining {
        since: Micros,
    },
    Ended,
}

impl State {
    #[inline]
    pub fn is_deleted(&self) -> bool {
        self.life != Life::Open
    }

    #[inline]
    pub(in crate::queue) fn has_ended(&self) -> bool {
        self.life == Life::Ended
    }

    /// Puts off `x-expires`.
    pub fn touch(&mut self) {
        self.last_used = self.now;
    }

    /// When the queue is to be removed for going unused, or for having drained.
    #[inline]
    pub(in crate::queue) fn ends_at(&self) -> Micros {
        match (self.life, self.settings.expires) {
            (Life::Open, Some(span)) if self.consumers.is_empty() => self.last_used.saturating_add(micros(span)),
            (Life::Draining { .. }, _) if !self.has_pending_dead_letters() => Micros::MIN,
            _ => NEVER,
        }
    }

    /// Whether the queue has gone unused for its `x-expires`.
    pub fn has_expired(&self) -> bool {
        !self.is_deleted() && self.ends_at() <= self.now
    }

    pub fn has_drained(&self) -> bool {
        self.is_deleted() && self.ends_at() <= self.now
    }

    /// Whether any message has been rejected, has expired or is over a limit, and has yet to be dead-lettered.
    pub fn has_pending_dead_letters(&self) -> bool {
        self.settings.dead_letter.is_some()
            && (self.departing_count > 0 || self.backlog().next_due() <= self.now || self.must_drop_head())
    }

    /// Roughly the bytes that its messages take.
    pub fn size(&self) -> u64 {
        self.totals().live_bytes + self.totals().live * u64::from(OVERHEAD_BYTES)
    }

    /// Settles the unacknowledged messages, so that none of it comes back to expire or to push others over a limit.
    pub fn settle_unacknowledged(&mut self) {
        let mut leaving = HashMap::<_, u64>::default();
        for run in self.departing.iter().map(|(run, _)| run).chain(&self.moving) {
            *leaving.entry((run.block, run.word)).or_default() |= run.mask;
        }
        self.bound_for_back.clear();
        let in_use = self.backlog().blocks(..).filter(|(_, block)| block.counts().taken() > 0);
        for run in in_use.flat_map(|(id, block)| block.mask(Word::taken).runs(id)).collect::<Vec<_>>() {
            self.settle(run.with_mask(run.mask & !leaving.get(&(run.block, run.word)).unwrap_or(&0)));
        }
    }

    /// Cancels the consumers, and has the queue take and deliver nothing more. It goes on sending dead letters.
    pub fn delete(&mut self, at: Micros) {
        (self.life, self.now) = (Life::Draining { since: at }, at);
        self.consumers.dismiss();
        self.wake_load_waiters();
    }

    /// Deletes the queue with all that is in it.
    pub fn end(&mut self) {
        if self.has_ended() {
            return;
        }
        self.delete(self.now);
        self.life = Life::Ended;
        self.change(QueueChange::End, Durability::Durable);
        (self.departing, self.moving, self.departing_count, self.bound_for_back) = Default::default();
    }
}
