//! What becomes of taken messages, and the ways to be rid of many at once.

use super::State;
use crate::clock::micros;
use crate::queue::consumers::ConsumerId;
use crate::queue::core::{Alike, Block, Durability, Word};
use crate::queue::settings::{QUORUM_DELIVERY_LIMIT, RetryType};
use crate::queue::storage::Opened;
use crate::store::{BlockId, DeliveryState, Exit, Mask, Outcome, QueueChange, Run};

/// A client's verdict on a delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposition {
    Ack,
    Discard,
    Requeue(Requeue),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    /// By `basic.reject`.
    Failed,
    /// With a channel that was closed or lost.
    Abandoned,
    /// By `basic.nack` or `basic.recover`.
    Returned,
    /// By the broker stopping, which is not held against the message.
    Interrupted,
}

impl State {
    /// `consumer` is absent for what `basic.get` fetched.
    #[inline]
    pub fn dispose(&mut self, run: Run, consumer: Option<ConsumerId>, disposition: Disposition) {
        if let Some(id) = consumer {
            self.consumers.credit(id, run.count());
        }
        match disposition {
            Disposition::Ack => {
                self.counters.acknowledged += u64::from(run.count());
                self.settle(run);
            }
            Disposition::Discard => self.turn_away(run, Exit::Rejected),
            Disposition::Requeue(how) if how != Requeue::Interrupted && self.settings.counts_deliveries() => {
                self.requeue_counted(run, how);
            }
            Disposition::Requeue(_) => self.put_back(run),
        }
    }

    #[inline]
    pub(super) fn first_alike(&self, run: Run) -> Option<Alike> {
        self.backlog().get(Some(run).filter(|run| run.mask != 0)?.block)?.first_alike(run)
    }

    fn requeue_counted(&mut self, mut run: Run, how: Requeue) {
        // A wait ends early for a message that expires during it, so messages with deadlines wait one by one.
        let has_deadlines = self.backlog().get(run.block).is_some_and(Block::has_deadlines);
        let one_by_one = has_deadlines && self.settings.retry.is_some();
        while let Some(alike) = self.first_alike(if one_by_one { run.first(1) } else { run }) {
            run = run.without(alike.run.mask);
            let count = alike.delivery_count.saturating_add(1);
            let outcome = self.outcome_of_requeue(count, how);
            self.set_state(&alike, count, outcome);
            match outcome {
                Outcome::Leaving(exit) => self.leave(alike.run, exit),
                Outcome::RetryAt(_) => self.counters.retried += u64::from(alike.run.count()),
                Outcome::Requeued => {}
            }
        }
    }

    fn outcome_of_requeue(&self, count: u32, how: Requeue) -> Outcome {
        let settings = &self.settings;
        let retry = settings.retry.filter(|retry| match retry.kind {
            RetryType::All => true,
            RetryType::Failed => how != Requeue::Returned,
            RetryType::Returned => how == Requeue::Returned,
        });
        // With no limit to end it, a message that always fails would block a quorum queue for ever. As in RabbitMQ,
        // a lost channel alone does not change the order at once.
        let goes_to_back = settings.quorum
            && settings.delivery_limit.is_none()
            && (count > QUORUM_DELIVERY_LIMIT || (settings.is_limit_lifted && how != Requeue::Abandoned));
        // Going to the back writes the message again, which takes room, and is needless if nothing is behind it.
        let goes_to_back = goes_to_back && !self.is_disk_full && (self.totals().ready > 0 || self.has_some_for_back());
        match retry {
            _ if settings.delivery_limit.is_some_and(|limit| count > limit) => {
                Outcome::Leaving(Exit::OverDeliveryLimit)
            }
            Some(retry) => Outcome::RetryAt(self.now.saturating_add(micros(retry.wait(count)))),
            None if goes_to_back => Outcome::Leaving(Exit::ToBack),
            None => Outcome::Requeued,
        }
    }

    pub(super) fn set_state(&mut self, alike: &Alike, delivery_count: u32, outcome: Outcome) {
        let Alike { run: Run { block, word, mask }, durability, body_bytes, .. } = *alike;
        let state = DeliveryState { word, mask, body_bytes, delivery_count, outcome };
        self.change(QueueChange::SetState { block, state }, durability);
    }

    /// Ends taken messages for good.
    #[inline]
    pub fn settle(&mut self, mut run: Run) {
        while let Some(Alike { run: part, durability, body_bytes, .. }) = self.first_alike(run) {
            self.change(QueueChange::Settle { run: part, body_bytes }, durability);
            run = run.without(part.mask);
        }
    }

    /// Takes those of `run` that are still ready, for an operator to move or drop. They must be among `read`.
    pub fn take(&mut self, run: Run, read: &Opened) -> Run {
        let run = if self.is_deleted() { run.with_mask(0) } else { run };
        let body_len = |index| read.span_of(index).entry(index).body_len;
        self.core.backlog.edit(run.block, |block| block.take_read(run, body_len)).unwrap_or(run.with_mask(0))
    }

    /// Returns taken messages to their places, and counts nothing against them.
    pub fn put_back(&mut self, run: Run) {
        self.core.backlog.edit(run.block, |block| block.release(run));
    }

    /// Drops every message that is neither with a client nor leaving, without reading any, and returns how many.
    pub fn purge(&mut self) -> u64 {
        let (before, mut from) = (self.totals().live, 0);
        let is_in_use =
            |block: &Block| block.counts().taken() > 0 || block.states().iter().any(DeliveryState::is_leaving);
        loop {
            let in_use = self.backlog().blocks(from..).find(|(_, block)| is_in_use(block)).map(|(id, _)| id);
            if let Some(last) = in_use.map_or(Some(BlockId::MAX), |id| id.checked_sub(1)).filter(|last| *last >= from) {
                self.drop_blocks(from, last);
            }
            let Some(id) = in_use else { return before - self.totals().live };
            for durability in [Durability::Durable, Durability::Transient] {
                self.purge_block(id, durability);
            }
            from = id + 1;
        }
    }

    fn purge_block(&mut self, id: BlockId, durability: Durability) {
        let Some(block) = self.backlog().get(id) else { return };
        let (all, taken, aside) = (block.mask(|word| word.of(durability)), block.mask(Word::taken), block.set_aside());
        let (mut kept, mut kept_bytes) = (Mask::default(), 0);
        for state in block.states().iter().filter(|state| state.is_leaving() && state.mask & all.word(state.word) != 0)
        {
            if state.mask & taken.word(state.word) != 0 || state.mask & aside.word(state.word) == 0 {
                kept.add(Run { block: id, word: state.word, mask: state.mask });
                kept_bytes += state.body_bytes;
            }
        }
        for run in block.mask(|word| word.taken() & word.of(durability)).without(&kept).runs(id) {
            kept.add(run);
            kept_bytes += block.contents().body_bytes(run);
        }
        if kept != all {
            self.change(QueueChange::Purge { block: id, kept: Box::new(kept), kept_bytes }, durability);
        }
    }

    pub(super) fn drop_blocks(&mut self, first: BlockId, last: BlockId) {
        self.change(QueueChange::DropBlocks { first, last }, Durability::when(self.totals().durable > 0));
    }
}
