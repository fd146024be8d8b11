//! One queue: its definition, its settings, and its state behind a lock.
//!
//! Whatever is done under the lock takes effect when the [`Guard`] is dropped: consumers are dealt to, the journal
//! is told, and a background worker is called for what needs the disk or another queue.

mod backlog;
mod block;
mod consumers;
pub mod death;
pub mod keys;
mod memory;
mod queue_type;
mod reading;
mod scan;
mod scheduler;
mod seen_keys;
pub mod settings;
pub mod spec;
mod state;
mod stats;
mod writing;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub use self::consumers::{ConsumerId, ConsumerSpec, Recipient, SharedPrefetch};
pub use self::memory::MessageMemory;
pub use self::reading::Opened;
pub use self::scan::{Page, Scan, Scanned};
pub use self::scheduler::Scheduler;
use self::settings::QueueSettings;
use self::spec::QueueSpec;
pub use self::state::{Delivery, Departure, Disposition, Fetched, Pressure, Recovered, Requeue, Sender, State};
pub use self::stats::{Counters, Stats};
use crate::clock::{Clock, Micros, NEVER};
use crate::store::{Change, Position, QueueId, Records, Store};

/// Tells a consumer how often a message was requeued.
pub const DELIVERY_COUNT_HEADER: &str = "x-delivery-count";

const LONGEST_BACK_OFF: Micros = 64_000;
const WARNING_INTERVAL: Micros = 10_000_000;

/// What all queues share.
pub struct Services {
    pub store: Store,
    pub clock: Clock,
    pub scheduler: Scheduler,
    pub memory: MessageMemory,
}

/// What a queue is, for as long as it lives.
pub struct Identity {
    pub id: QueueId,
    pub vhost: Arc<str>,
    pub spec: QueueSpec,
    /// The connection that an exclusive queue belongs to.
    pub owner: Option<u64>,
    /// This is no client's queue: it holds the messages of the delayed exchange that it is named after.
    pub holds_delayed: bool,
}

impl Identity {
    /// Whether the queue outlives a restart.
    #[inline]
    pub fn is_stored(&self) -> bool {
        self.spec.durable && !self.spec.exclusive
    }
}

pub struct Queue {
    identity: Identity,
    services: Arc<Services>,
    inner: Mutex<Inner>,
    /// A copy of the state's figures, so that a listing never waits for a busy queue.
    stats: Mutex<Stats>,
}

struct Inner {
    state: State,
    /// The queue is with a worker, or in line for one.
    tending: bool,
    timer: Micros,
    /// For each [`Chore`], when it may next be tried.
    paused_until: [Micros; 3],
    last_pause: [Micros; 3],
    quiet_until: Micros,
    /// Its resident and cached bytes as [`MessageMemory`] knows them.
    accounted: [u64; 2],
}

/// Background work that can be held up, each kind without the others.
#[derive(Clone, Copy)]
pub enum Chore {
    Reading,
    Moving,
    Paging,
}

impl Deref for Queue {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}

impl Queue {
    /// `recovered` is what the store held for it, or an empty state. Nothing happens in the queue until it is
    /// first locked.
    pub fn new(identity: Identity, settings: QueueSettings, recovered: State, services: Arc<Services>) -> Arc<Self> {
        let mut state = recovered.start(&identity, settings, services.store.sizes.block, services.clock.now());
        state.resume(services.store.stopped_cleanly);
        let stats = Mutex::new(state.stats());
        let inner = Mutex::new(Inner {
            state,
            tending: false,
            timer: NEVER,
            paused_until: [0; 3],
            last_pause: [0; 3],
            quiet_until: 0,
            accounted: [0; 2],
        });
        Arc::new(Self { identity, services, inner, stats })
    }

    #[inline]
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn stats(&self) -> Stats {
        *self.stats.lock()
    }

    /// Whoever locks several queues does so in the order of their ids.
    #[inline]
    pub fn lock<'a>(self: &'a Arc<Self>) -> Guard<'a> {
        let mut inner = self.inner.lock();
        let now = self.services.clock.now();
        inner.state.observe(now, self.services.memory.pressure());
        Guard { queue: self, inner, now, _ended: Vec::new() }
    }

    /// Returns whether the caller now has the queue to tend.
    fn timer_rang(&self, time: Micros) -> bool {
        let mut inner = self.inner.lock();
        if inner.timer == time {
            inner.timer = NEVER;
        }
        !std::mem::replace(&mut inner.tending, true)
    }

    /// Ends a worker's turn.
    pub fn tended(self: &Arc<Self>) {
        self.lock().inner.tending = false;
    }
}

pub struct Guard<'a> {
    queue: &'a Arc<Queue>,
    inner: MutexGuard<'a, Inner>,
    now: Micros,
    /// Declared after the lock, so that these are freed once it is released.
    _ended: Vec<block::Block>,
}

impl Guard<'_> {
    /// Hands over the changes made so far, for a record that covers several queues. It must be in the journal
    /// before the guard is dropped.
    #[inline]
    pub fn take_changes(&mut self, record: &mut Vec<Change>) {
        record.append(self.inner.state.changes());
    }

    /// Journals the changes made so far, and returns the position after them, or 0 if there were none.
    #[inline]
    pub fn journal(&mut self, messages: &Records) -> Position {
        let changes = self.inner.state.changes();
        if changes.is_empty() {
            return 0;
        }
        let position = self.queue.services.store.journal.append(changes, messages);
        changes.clear();
        changes.shrink_to(64);
        position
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
        let Inner { state, tending, timer, paused_until, .. } = &mut *self.inner;
        let scheduler = &self.queue.services.scheduler;
        if state.has_ended() && *timer != NEVER {
            scheduler.reset_timer(self.queue, std::mem::replace(timer, NEVER), NEVER);
        }
        if *tending || state.has_ended() {
            return;
        }
        let at_once_if = |needed| if needed { 0 } else { NEVER };
        let [reading, moving, paging] = *paused_until;
        let deadline = state.next_sweep().checked_next_multiple_of(scheduler::TICK).unwrap_or(NEVER);
        let next = (deadline.min(at_once_if(state.wants_blocks())).max(reading))
            .min(at_once_if(state.has_departures()).max(moving))
            .min(at_once_if(state.needs_paging()).max(paging))
            .min(state.ends_at());
        if next <= self.now {
            *tending = true;
            scheduler.run_soon(self.queue);
        } else if next < *timer {
            scheduler.reset_timer(self.queue, std::mem::replace(timer, next), next);
        }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.inner.state.advance();
        self.journal(&Records::default());
        self.schedule();
        let Inner { state, accounted, .. } = &mut *self.inner;
        let memory = [state.totals().memory, state.totals().cached];
        self.queue.services.memory.account(std::mem::replace(accounted, memory), memory);
        *self.queue.stats.lock() = state.stats();
        self._ended = std::mem::take(&mut state.backlog().ended);
    }
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.inner.state
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.inner.state
    }
}
