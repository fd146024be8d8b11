//! One step of a queue: all that is done under one holding of its lock.
//!
//! A step ends with [`Step::finish`], where the queue decides what follows from it, the journal is told, and a
//! background worker is called for what needs the disk or another queue.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use parking_lot::MutexGuard;

use super::state::{Collected, Delivery, Fetched, State};
use super::{ConsumerId, Queue, scheduler};
use crate::clock::{Micros, NEVER};
use crate::ledger::QueueEntry;
use crate::store::{Change, Position, Records};

const LONGEST_BACK_OFF: Micros = 64_000;
const WARNING_INTERVAL: Micros = 10_000_000;

/// Background work that can be held up, each kind without the others.
#[derive(Clone, Copy)]
pub enum Chore {
    Reading,
    Moving,
    Paging,
}

/// What a queue's lock guards.
pub(super) struct Inner {
    pub state: State,
    /// The queue is with a worker, or in line for one.
    pub in_maintenance: bool,
    pub timer: Micros,
    /// For each [`Chore`], when it may next be tried, and how long it last had to wait.
    paused_until: [Micros; 3],
    last_pause: [Micros; 3],
    quiet_until: Micros,
    /// As the memory ledger has it.
    ledger_entry: QueueEntry,
}

impl Inner {
    pub fn new(state: State) -> Self {
        let (paused_until, last_pause, quiet_until, ledger_entry) = Default::default();
        Self { state, in_maintenance: false, timer: NEVER, paused_until, last_pause, quiet_until, ledger_entry }
    }
}

#[must_use = "a step must be finished"]
pub struct Step<'a> {
    queue: &'a Arc<Queue>,
    pub(super) inner: MutexGuard<'a, Inner>,
    now: Micros,
}

impl<'a> Step<'a> {
    #[inline]
    pub(super) fn begin(queue: &'a Arc<Queue>) -> Self {
        let mut inner = queue.inner.lock();
        debug_assert!(inner.state.changes.is_empty(), "the last step was not finished");
        let now = queue.services.clock.now();
        inner.state.observe(now, &queue.services.memory, queue.services.store.space().is_exhausted());
        Self { queue, inner, now }
    }

    #[inline]
    pub fn finish(mut self) {
        // This writes whole messages, so it waits for the journal as a publisher would.
        if self.has_some_for_back() && !self.queue.services.store.is_congested() {
            self.inner.state.send_to_back();
        }
        self.inner.state.decide();
        self.journal();
        self.schedule();
        let (queue, Inner { state, ledger_entry, .. }) = (self.queue, &mut *self.inner);
        let entry = state.ledger_entry();
        queue.services.memory.update(std::mem::replace(ledger_entry, entry), entry);
        queue.deduplicates.store(state.deduplicates(), Relaxed);
        *queue.stats.lock() = state.stats();
        // What has left the queue is freed after the journal has heard why, and after the lock is released.
        let discarded = std::mem::take(&mut state.core.backlog.discarded);
        drop(self);
        drop(discarded);
    }

    /// Hands over the changes made so far, for a record that covers several queues. It must be in the journal, and
    /// [`Step::journalled`] called, before the step goes on.
    #[inline]
    pub fn take_changes(&mut self, record: &mut Vec<Change>) {
        record.append(&mut self.inner.state.changes);
    }

    #[inline]
    pub fn journalled(&mut self, position: Position) {
        self.inner.state.note_journalled(position);
    }

    /// Journals the changes made so far.
    #[inline]
    pub fn journal(&mut self) {
        let state = &mut self.inner.state;
        let resent = state.resent.take();
        if !state.changes.is_empty() {
            let messages = resent.as_deref().unwrap_or(Records::NONE);
            let position = self.queue.services.store.journal.append(self.now, &state.changes, messages);
            state.changes.clear();
            state.changes.shrink_to(64);
            state.note_journalled(position);
        }
    }

    /// Hands `send` what a consumer has been assigned, for as long as it returns true.
    /// Returns whether more is waiting; if not, the recipient is told when there is.
    #[inline]
    pub fn collect(&mut self, id: ConsumerId, mut send: impl FnMut(&Delivery) -> bool) -> bool {
        let committed = self.queue.services.store.journal.committed();
        loop {
            if self.has_unjournalled_frontier() {
                self.journal();
            }
            let collected = self.collect_assigned(id, committed, &mut send);
            if collected != Collected::Waiting && !self.has_uncollected(id) {
                self.assign();
            }
            if collected == Collected::Waiting || !self.has_uncollected(id) {
                self.await_deliveries(id);
                return false;
            }
            if collected == Collected::Full {
                return true;
            }
        }
    }

    /// Hands `send` the first ready message, and the number left behind it.
    pub fn get(&mut self, no_ack: bool, waker: &Waker, send: impl FnOnce(&Delivery, u64)) -> Fetched {
        let run = match self.take_first(waker) {
            Ok(run) => run,
            Err(outcome) => return outcome,
        };
        if self.has_unjournalled_frontier() {
            self.journal();
        }
        let (committed, left) = (self.queue.services.store.journal.committed(), self.totals().ready);
        self.deliver(run, no_ack, committed, |delivery| send(delivery, left));
        Fetched::Delivered
    }

    /// Rests a chore that was held up for at least `span`, and longer each time in a row. `None` ends the row.
    pub fn pause(&mut self, chore: Chore, span: Option<Micros>) {
        let last = &mut self.inner.last_pause[chore as usize];
        *last = span.map_or(0, |span| span.max((2 * *last).min(LONGEST_BACK_OFF)));
        self.inner.paused_until[chore as usize] = self.now + *last;
    }

    pub fn is_paused(&self, chore: Chore) -> bool {
        self.inner.paused_until[chore as usize] > self.now
    }

    /// Whether to log a trouble that may come up for every message. True at most once in [`WARNING_INTERVAL`].
    pub fn may_warn(&mut self) -> bool {
        let due = self.now >= self.inner.quiet_until;
        if due {
            self.inner.quiet_until = self.now + WARNING_INTERVAL;
        }
        due
    }

    /// Whether background work is falling behind the queue's publishers.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.outruns_paging() || self.is_running_late()
    }

    #[inline]
    fn schedule(&mut self) {
        let Inner { state, in_maintenance, timer, paused_until, .. } = &mut *self.inner;
        let scheduler = &self.queue.services.scheduler;
        if state.has_ended() && *timer != NEVER {
            scheduler.reset_timer(self.queue, std::mem::replace(timer, NEVER), NEVER);
        }
        if *in_maintenance || state.has_ended() {
            return;
        }
        let at_once_if = |needed| if needed { Micros::MIN } else { NEVER };
        let [reading, moving, paging] = *paused_until;
        let deadline = state.next_sweep().checked_next_multiple_of(scheduler::TICK).unwrap_or(NEVER);
        let next = (deadline.min(at_once_if(state.wants_reads())).min(state.next_retry()).max(reading))
            .min(at_once_if(state.has_departures() || state.can_send_to_back()).max(moving))
            .min(at_once_if(state.needs_paging()).max(paging))
            .min(state.idle_at())
            .min(state.ends_at());
        if next <= self.now {
            *in_maintenance = true;
            scheduler.run_soon(self.queue);
        } else if next < *timer {
            scheduler.reset_timer(self.queue, std::mem::replace(timer, next), next);
        }
    }
}

impl Deref for Step<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.inner.state
    }
}

impl DerefMut for Step<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.inner.state
    }
}
