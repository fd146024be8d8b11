//! What becomes of taken messages, and the ways to be rid of many at once.

use super::State;
use crate::clock::micros;
use crate::queue::block::Block;
use crate::queue::consumers::ConsumerId;
use crate::queue::death::DeathReason;
use crate::queue::settings::RetryType;
use crate::store::{BlockId, Entry, Fate, Mark, QueueChange, Run};

/// A client's verdict on a delivery.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposition {
    Ack,
    Discard,
    Requeue(Requeue),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    /// By `basic.reject`, or with a lost channel.
    Failed,
    /// By `basic.nack` or `basic.recover`.
    Returned,
    /// By the broker stopping, which is not held against the message.
    Interrupted,
}

impl State {
    /// `consumer` is absent for what `basic.get` fetched.
    #[inline]
    pub fn dispose(&mut self, run: Run, consumer: Option<ConsumerId>, disposition: Disposition) {
        if let Some(id) = consumer
            && let Some(consumer) = self.consumers.get(id)
        {
            consumer.credit(run.count());
            // Shared credit is the channel's to hand out, or this queue would starve its others.
            if !consumer.spec.shared.is_limited() {
                self.consumers.offer_turn(id);
            }
        }
        match disposition {
            Disposition::Ack => {
                self.counters.acknowledged += u64::from(run.count());
                self.settle(run);
            }
            Disposition::Discard => {
                if self.settings.dead_letter.is_some() {
                    run.indexes().for_each(|index| _ = self.mark(run.block, index, |_, _| Fate::Rejected));
                }
                self.depart(run, DeathReason::Rejected);
            }
            Disposition::Requeue(how) if how != Requeue::Interrupted && self.settings.counts_deliveries() => {
                run.indexes().for_each(|index| self.requeue_counted(run.block, index, how));
            }
            Disposition::Requeue(_) => _ = self.backlog.edit(run.block, |block| block.restore(run, true)),
        }
    }

    fn requeue_counted(&mut self, block: BlockId, index: usize, how: Requeue) {
        let fate = |state: &Self, count| {
            let retry = state.settings.retry.filter(|retry| match retry.kind {
                RetryType::All => true,
                RetryType::Failed => how == Requeue::Failed,
                RetryType::Returned => how == Requeue::Returned,
            });
            match retry {
                _ if state.settings.delivery_limit.is_some_and(|limit| count > limit) => Fate::OverDeliveryLimit,
                Some(retry) => Fate::RetryAt(state.now.saturating_add(micros(retry.wait(count)))),
                None => Fate::Requeued,
            }
        };
        if let Some(fate) = self.mark(block, index, fate) {
            self.counters.retried += u64::from(matches!(fate, Fate::RetryAt(_)));
            self.follow(Run::single(block, index), fate);
        }
    }

    /// Counts a taken message's delivery, and notes the fate that `decide` gives it for that count.
    fn mark(&mut self, id: BlockId, index: usize, decide: impl FnOnce(&Self, u32) -> Fate) -> Option<Fate> {
        let run = Run::single(id, index);
        let block = self.backlog.get(id).filter(|block| block.is_live(index))?;
        let delivery_count = block.mark(index).map_or(0, |mark| mark.delivery_count).saturating_add(1);
        let mark = Mark {
            index: index as u16,
            body_len: block.bytes_of(run),
            delivery_count,
            fate: decide(self, delivery_count),
        };
        if block.word(run.word).durable & run.mask != 0 {
            self.record(QueueChange::Mark { block: id, mark });
        }
        self.backlog.edit(id, |block| block.set_mark(mark));
        Some(mark.fate)
    }

    /// Does with one taken message what its mark says.
    pub(super) fn follow(&mut self, run: Run, fate: Fate) {
        match fate {
            Fate::Requeued => _ = self.backlog.edit(run.block, |block| block.restore(run, true)),
            Fate::RetryAt(time) => _ = self.backlog.edit(run.block, |block| block.hold(run, time)),
            Fate::Rejected => self.depart(run, DeathReason::Rejected),
            Fate::OverDeliveryLimit => self.depart(run, DeathReason::DeliveryLimit),
        }
    }

    /// Ends taken messages for good.
    #[inline]
    pub fn settle(&mut self, run: Run) {
        if let Some(settled) = self.backlog.edit(run.block, |block| block.settle(run)) {
            self.record_settled(settled);
        }
    }

    /// Takes those of `run` that are still ready, for an operator to move or drop. `entries` are its block's.
    pub fn take(&mut self, run: Run, entries: &[Entry]) -> Run {
        let run = if self.is_deleted() { run.with_mask(0) } else { run };
        let take = |block: &mut Block| {
            let ready = run.with_mask(run.mask & block.word(run.word).ready);
            block.learn_sizes(entries);
            block.take(ready);
            ready
        };
        self.backlog.edit(run.block, take).unwrap_or(run.with_mask(0))
    }

    /// Returns taken messages that no client has seen.
    pub fn put_back(&mut self, run: Run) {
        self.backlog.edit(run.block, |block| block.restore(run, false));
    }

    /// Drops every message that is not taken, without reading any, and returns how many.
    pub fn purge(&mut self) -> u64 {
        let purged = self.totals().ready + self.totals().waiting;
        let mut from = 0;
        loop {
            let in_use = self.backlog.range(from..).find(|(_, block)| block.taken() > 0).map(|(id, _)| id);
            if let Some(last) = in_use.map_or(Some(BlockId::MAX), |id| id.checked_sub(1)).filter(|last| *last >= from) {
                self.drop_blocks(from, last);
            }
            let Some(id) = in_use else { return purged };
            let mut settled = Vec::new();
            self.backlog.edit(id, |block| block.purge(id, |part| settled.push(part)));
            settled.into_iter().for_each(|part| self.record_settled(part));
            from = id + 1;
        }
    }

    pub(in crate::queue) fn drop_blocks(&mut self, first: BlockId, last: BlockId) {
        let durable = self.totals().durable;
        self.backlog.remove(first..=last);
        if self.totals().durable < durable {
            self.record(QueueChange::DropBlocks { first, last });
        }
    }
}
