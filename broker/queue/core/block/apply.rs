//! The changes to a block that the journal records. Only [`Core::apply`](crate::queue::core::Core::apply) makes them.
//!
//! Each returns false, and changes nothing, if it does not fit the block. That takes a record lost to damage, or a
//! queue that a later record deletes.

use super::deadlines::AT_ONCE;
use super::status::Stage;
use super::{Block, Durability, Word};
use crate::clock::NEVER;
use crate::store::{Arrival, BLOCK_LEN, DeliveryState, Mask, Outcome, Records, Run};

impl Block {
    #[inline]
    fn note_change(&mut self, durability: Durability) {
        self.imaging.has_changed |= durability == Durability::Durable;
    }

    #[inline]
    pub(in crate::queue::core) fn append(
        &mut self,
        arrival: &Arrival,
        durability: Durability,
        messages: &Records,
    ) -> bool {
        let indexes = arrival.indexes();
        if indexes.start < self.len()
            || indexes.end > BLOCK_LEN
            || indexes.is_empty()
            || arrival.messages().end > messages.len()
        {
            return false;
        }
        if self.counts().live == 0 {
            self.born = messages.get(arrival.messages().start).envelope.published_at;
        }
        if self.counts().durable == 0 {
            // A follower has no such block, and starts afresh.
            (self.frontier, self.cleared) = (0, 0);
        }
        let (bytes, earliest) = self.contents.append(self.status.len(), arrival, messages);
        self.status.append(indexes, durability, bytes);
        self.deadlines.due = self.deadlines.due.min(earliest);
        self.deadlines.any |= earliest != NEVER;
        self.note_change(durability);
        true
    }

    /// The stage of messages that are alike enough for one change.
    #[inline]
    fn common_stage(&self, run: Run, durability: Durability) -> Option<Stage> {
        let is_one_kind = self.word(run.word).of(durability) & run.mask == run.mask;
        let is_held_as_one = self.deliveries.all().is_empty()
            || self.deliveries.of(run).all(|state| !state.holds_back() || state.mask & run.mask == run.mask);
        self.status.stage_of(run).filter(|_| is_one_kind && is_held_as_one)
    }

    #[inline]
    pub(in crate::queue::core) fn settle(&mut self, run: Run, durability: Durability, bytes: u32) -> bool {
        let Some(stage) = self.common_stage(run, durability) else { return false };
        self.status.remove(run, stage, durability, bytes);
        self.deliveries.remove(run, bytes);
        self.note_change(durability);
        true
    }

    pub(in crate::queue::core) fn set_state(&mut self, state: DeliveryState, durability: Durability) -> bool {
        let run = Run { block: 0, word: state.word, mask: state.mask };
        let Some(from) = self.common_stage(run, durability) else { return false };
        let (to, due) = match state.outcome {
            Outcome::Requeued => (Stage::Ready, self.deadlines.deferred),
            Outcome::RetryAt(time) => (Stage::Waiting, self.deadlines.deferred.min(time)),
            // The leader that decided this is moving them already.
            Outcome::Leaving(_) if from == Stage::Taken => (Stage::Taken, NEVER),
            Outcome::Leaving(_) => (Stage::Waiting, AT_ONCE),
        };
        if from != to {
            self.status.shift(run, from, to, state.body_bytes);
        }
        self.deliveries.remove(run, state.body_bytes);
        self.deliveries.insert(state, self.word(run.word).of(durability));
        self.deadlines.due = self.deadlines.due.min(due);
        self.note_change(durability);
        true
    }

    pub(in crate::queue::core) fn wake(&mut self, run: Run, durability: Durability) -> bool {
        let held: Vec<_> = self.deliveries.of(run).filter(|state| state.holds_back()).copied().collect();
        held.into_iter().all(|state| self.set_state(DeliveryState { outcome: Outcome::Requeued, ..state }, durability))
    }

    pub(in crate::queue::core) fn purge(&mut self, kept: &Mask, durability: Durability, kept_bytes: u32) -> bool {
        let all = self.mask(|word| word.of(durability));
        let gone = all.without(kept);
        let is_split = |state: &DeliveryState| ![0, state.mask].contains(&(state.mask & gone.word(state.word)));
        if !kept.without(&all).is_empty() || self.states().iter().any(|state| state.holds_back() && is_split(state)) {
            return false;
        }
        self.status.remove_all(&gone, durability, kept_bytes);
        self.deliveries.remove_all(&gone);
        self.status.set_ready_bytes(self.derive_ready_bytes());
        self.note_change(durability);
        true
    }

    /// The ready bytes as all the others give them.
    pub(super) fn derive_ready_bytes(&self) -> u32 {
        let (held_back, held_bytes) = self.deliveries.held_back();
        let taken = self.mask(Word::taken).without(&held_back);
        self.counts().live_bytes() - held_bytes - taken.runs(0).map(|run| self.contents.body_bytes(run)).sum::<u32>()
    }

    #[inline]
    pub(in crate::queue::core) fn advance_frontier(&mut self, index: u16) -> bool {
        self.frontier = self.frontier.max(index);
        self.note_change(Durability::Durable);
        true
    }

    pub(in crate::queue::core) fn withdraw_frontier(&mut self, delivered: &Mask) -> bool {
        (self.frontier, self.cleared) = (0, 0);
        self.status.set_delivered(delivered);
        self.note_change(Durability::Durable);
        true
    }
}
