//! Keeping the dead letters and delayed messages that reach no queue, without letting them fill the disk.

use std::sync::Arc;

use super::dead_letters::{Mover, Outbound};
use super::{Actor, UNDELIVERABLE, VHost};
use crate::clock::NEVER;
use crate::queue::death::DeathReason;
use crate::queue::settings::DeadLetter;
use crate::queue::spec::QueueSpec;
use crate::queue::{Queue, Sender, State};
use crate::store::Run;

/// Letters that a TTL or a length limit gave up are kept only while the queue for them is smaller than this, and than
/// this part of the free disk.
const MOST_BYTES: u64 = 1 << 30;
const PART_OF_FREE_DISK: u64 = 10;

impl Outbound<'_> {
    /// Whether the queue's own settings asked for a message to be dropped.
    fn may_drop(&self, reason: DeathReason) -> bool {
        self.dead_letter.is_some()
            && !self.at_least_once
            && matches!(reason, DeathReason::Expired | DeathReason::MaxLen)
    }

    fn warn(&self, dropped: usize) {
        let (name, vhost) = (self.queue.name(), &self.queue.vhost);
        match &self.dead_letter {
            Some(DeadLetter { exchange, .. }) if dropped > 0 => tracing::warn!(
                "expired and over-length messages of queue '{name}' in vhost '{vhost}' reach no queue through exchange \
                 '{exchange}', and are dropped because {UNDELIVERABLE} is full"
            ),
            Some(DeadLetter { exchange, .. }) => tracing::warn!(
                "dead letters of queue '{name}' in vhost '{vhost}' reach no queue through exchange '{exchange}', and are \
                 kept in {UNDELIVERABLE}"
            ),
            None => tracing::warn!(
                "delayed messages of exchange '{name}' in vhost '{vhost}' reach no queue, and are kept in {UNDELIVERABLE}"
            ),
        }
    }
}

impl VHost {
    fn undeliverable_queue(&self) -> Option<Arc<Queue>> {
        let declare = || self.edit()?.declare_queue(QueueSpec::new(UNDELIVERABLE), false, Actor::OPERATOR);
        self.queue(UNDELIVERABLE, Actor::OPERATOR).or_else(|_| declare().map(|(queue, _)| queue)).ok()
    }

    /// Keeps or drops the messages of a batch that no queue took. Returns those that must wait at their source,
    /// because the queue for them has just been deleted or its policy refuses them.
    pub(super) fn keep_undeliverable(
        &self,
        outbound: &Outbound,
        unplaced: Vec<Run>,
        mover: &mut Mover,
    ) -> Vec<(Run, DeathReason)> {
        let Some(keeper) = (!unplaced.is_empty()).then(|| self.undeliverable_queue()).flatten() else {
            return Vec::new();
        };
        let most_bytes = MOST_BYTES.min(self.services().store.space().free() / PART_OF_FREE_DISK);
        // Its own expired letters would only come round again.
        let mut room =
            if keeper.id == outbound.queue.id { 0 } else { most_bytes.saturating_sub(keeper.read(State::size)) };
        let (mut unplaced, mut staged, mut dropped) = (unplaced.into_iter().peekable(), Vec::new(), Vec::new());
        for (run, reason, message) in outbound.messages().filter(|(run, ..)| unplaced.next_if_eq(run).is_some()) {
            if room == 0 && outbound.may_drop(reason) {
                dropped.push(run);
                continue;
            }
            let envelope = outbound.rewrite(reason, message.envelope, &mut mover.properties);
            room = room.saturating_sub((envelope.properties.len() + message.body.bytes().len()) as u64);
            mover.staged.add(run, &envelope, message.body, NEVER, [&keeper].into_iter());
            staged.push((run, reason));
        }

        let mut refused = mover.staged.commit(self.services(), outbound.queue, Sender::Queue).0.into_iter().peekable();
        staged.retain(|(run, _)| refused.next_if_eq(run).is_some());
        if !keeper.read(State::is_deleted) {
            dropped.extend(staged.extract_if(.., |(_, reason)| outbound.may_drop(*reason)).map(|(run, _)| run));
        }
        let warns = outbound.queue.update(|step| {
            let is_first_drop = !dropped.is_empty() && step.counters().undeliverable_dropped == 0;
            step.drop_undeliverable(&dropped);
            step.may_warn() || is_first_drop
        });
        if warns {
            outbound.warn(dropped.len());
        }
        staged
    }
}
