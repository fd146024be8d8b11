//! One queue: its definition, and its state behind a lock.
//!
//! | Part | Job |
//! | --- | --- |
//! | `core/` | The messages and keys, changed only by applying what the journal records |
//! | `storage/` | Writing the core to segments and reading it back |
//! | `passive.rs` | Cores that follow a journal: at a start, and on a follower |
//! | `state/` | What a leader decides: deliveries, expiry, dead letters and paging |
//! | `step.rs`, `chores.rs` | What a leader does under the lock, and what its workers do outside it |

mod chores;
mod consumers;
mod core;
pub mod death;
pub mod keys;
mod passive;
mod queue_type;
mod scan;
mod scheduler;
pub mod settings;
pub mod spec;
mod state;
mod stats;
mod step;
pub mod storage;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

pub use self::consumers::{ConsumerId, ConsumerSpec, Recipient, SharedPrefetch};
pub use self::core::Core;
pub use self::passive::{PassiveQueue, PassiveQueues};
pub use self::scan::{Page, Scan, Scanned};
pub use self::scheduler::Scheduler;
use self::settings::QueueSettings;
use self::spec::QueueSpec;
pub use self::state::{CheckedKeys, Delivery, Departure, Disposition, Fetched, PageOut, Requeue, Sender, State};
pub use self::stats::{Counters, Stats};
use self::step::Inner;
pub use self::step::{Chore, Step};
pub use self::storage::Opened;
use self::storage::StoredQueue;
use crate::clock::{Clock, Micros, NEVER};
use crate::ledger::Ledger;
use crate::store::{QueueId, Store};

/// Tells a consumer how often a message was requeued.
pub const DELIVERY_COUNT_HEADER: &str = "x-delivery-count";

/// What all queues share.
pub struct Services {
    pub store: Store,
    pub clock: Clock,
    pub scheduler: Scheduler,
    pub memory: Ledger,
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
    writing: Mutex<()>,
    /// Copies of what the state knows, so that a listing never waits for a busy queue, nor a publisher locks it twice.
    stats: Mutex<Stats>,
    deduplicates: AtomicBool,
}

impl Deref for Queue {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}

impl Queue {
    /// Takes the lead of `core`, which is empty or has followed a journal. Nothing happens before [`Queue::start`].
    pub fn new(identity: Identity, settings: QueueSettings, core: Core, services: Arc<Services>) -> Arc<Self> {
        let state = State::new(core, &identity, settings, &services.store.sizes, services.clock.now());
        let (stats, deduplicates) = (state.stats().into(), state.deduplicates().into());
        Arc::new(Self {
            identity,
            services,
            inner: Inner::new(state).into(),
            writing: Mutex::default(),
            stats,
            deduplicates,
        })
    }

    /// Takes the first step, which sets the queue's timer.
    pub fn start(self: &Arc<Self>) {
        self.begin().finish();
    }

    #[inline]
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn stats(&self) -> Stats {
        *self.stats.lock()
    }

    /// Looks at the queue. Nothing is decided or journalled.
    #[inline]
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.inner.lock().state)
    }

    /// Takes one whole [`Step`].
    #[inline]
    pub fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut Step) -> T) -> T {
        let mut step = self.begin();
        let outcome = change(&mut step);
        step.finish();
        outcome
    }

    /// For steps of several queues at once, which are begun in the order of their ids.
    #[inline]
    pub fn begin(self: &Arc<Self>) -> Step<'_> {
        Step::begin(self)
    }

    /// Returns whether the caller now has the queue to maintain.
    fn timer_rang(&self, time: Micros) -> bool {
        let mut inner = self.inner.lock();
        if inner.timer == time {
            inner.timer = NEVER;
        }
        !std::mem::replace(&mut inner.in_maintenance, true)
    }

    /// Ends a worker's turn.
    pub fn end_maintenance(self: &Arc<Self>) {
        self.update(|step| {
            step.inner.in_maintenance = false;
            if step.idle_at() <= step.now() {
                step.withdraw_frontier();
            }
        });
    }
}

impl StoredQueue for Arc<Queue> {
    fn id(&self) -> QueueId {
        self.identity.id
    }

    fn is_durable(&self) -> bool {
        self.is_stored()
    }

    fn services(&self) -> &Services {
        &self.services
    }

    fn now(&self) -> Micros {
        self.services.clock.now()
    }

    fn leads(&self) -> bool {
        true
    }

    fn writing(&self) -> &Mutex<()> {
        &self.writing
    }

    fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> T {
        self.read(|state| look(&state.core))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Core) -> T) -> T {
        self.update(|step| change(&mut step.core))
    }
}
