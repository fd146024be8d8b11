//! The leader's part of a queue: it decides what becomes of messages, and tells the [`Core`] by changes that are also
//! journalled. It does no I/O and reads no clock. It is told the time, and notes what must be read or written.

mod arrive;
mod deduplicate;
mod deliver;
mod depart;
mod expire;
mod frontier;
mod life;
mod page;
mod settle;
mod unreadable;

use std::collections::VecDeque;
use std::task::Waker;

pub use self::arrive::Sender;
pub use self::deduplicate::CheckedKeys;
pub(super) use self::deliver::Collected;
pub use self::deliver::{Delivery, Fetched};
pub use self::depart::Departure;
pub(super) use self::expire::Chosen;
use self::frontier::Frontier;
use self::life::Life;
pub use self::page::PageOut;
pub(super) use self::page::Wanted;
pub use self::settle::{Disposition, Requeue};
use self::unreadable::ReadTrouble;
use super::Identity;
use super::consumers::Consumers;
use super::core::{Backlog, Core, Durability, Totals};
use super::death::DeathReason;
use super::settings::QueueSettings;
use super::stats::{Counters, Stats};
use crate::clock::Micros;
use crate::ledger::{Ledger, Pressure, QueueEntry};
use crate::store::{BlockId, Change, QueueChange, QueueId, Records, Run, Sizes};

/// The block that is being filled for one priority.
#[derive(Clone, Copy)]
struct OpenBlock {
    id: BlockId,
    len: usize,
    size: usize,
}

#[derive(Default)]
pub struct State {
    pub(super) core: Core,
    id: QueueId,
    /// Whether the queue outlives a restart.
    stored: bool,
    /// Whether this holds a delayed exchange's messages, which leave when their deadline comes.
    holds_delayed: bool,
    block_size: usize,
    key_table_len: usize,
    settings: QueueSettings,
    now: Micros,
    life: Life,
    last_used: Micros,
    counters: Counters,

    open: Vec<OpenBlock>,
    consumers: Consumers,
    /// How many messages of high priority a quorum queue has assigned since the last of normal priority.
    high_streak: u32,
    frontier: Frontier,
    /// For `x-cache-size`: about when the keys that it counts expire, oldest first, and how many at each time.
    key_expiries: VecDeque<(Micros, u64)>,

    /// Taken messages that must be moved elsewhere, in order.
    departing: VecDeque<(Run, DeathReason)>,
    /// Those that a worker has taken off that list, and is moving.
    moving: Vec<Run>,
    departing_count: u64,
    /// Taken messages that go to the back of this queue once they are in memory.
    bound_for_back: VecDeque<Run>,

    is_disk_full: bool,
    memory: page::MemoryView,
    /// Messages to be read from disk, each with those after it, and the `basic.get`s that wait for that.
    wanted: Vec<(BlockId, usize)>,
    load_waiters: Vec<Waker>,
    /// The memory that the last round of paging could not free.
    paging_floor: u64,
    page_out_asked: Option<PageOut>,
    read_trouble: Option<Box<ReadTrouble>>,

    /// What the journal has yet to be told, and any messages that the queue has sent to its own back.
    pub(super) changes: Vec<Change>,
    pub(super) resent: Option<Box<Records>>,
}

impl State {
    /// Takes the lead of a queue.
    pub(super) fn new(mut core: Core, queue: &Identity, settings: QueueSettings, sizes: &Sizes, now: Micros) -> Self {
        core.assume_delivered();
        Self {
            core,
            id: queue.id,
            stored: queue.is_stored(),
            holds_delayed: queue.holds_delayed,
            block_size: sizes.block,
            key_table_len: sizes.key_table,
            consumers: Consumers::new(settings.single_active_consumer, settings.quorum),
            settings,
            now,
            last_used: now,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn observe(&mut self, now: Micros, ledger: &Ledger, is_disk_full: bool) {
        self.is_disk_full = is_disk_full;
        self.now = if let Life::Draining { since } = self.life { since } else { self.now.max(now) };
        let before = self.memory.pressure;
        self.memory = page::MemoryView::of(ledger, self.totals());
        if before > self.memory.pressure {
            self.consumers.offer_all_turns();
        }
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    pub fn settings(&self) -> &QueueSettings {
        &self.settings
    }

    /// Applies a change of policy. Messages keep the deadlines that they were given on arrival.
    pub fn set_settings(&mut self, settings: QueueSettings) {
        if settings.expires != self.settings.expires {
            self.touch();
        }
        if settings.deduplication.is_none() {
            self.forget_all_keys();
        }
        self.settings = settings;
    }

    #[inline]
    pub(super) fn totals(&self) -> &Totals {
        self.core.totals()
    }

    #[inline]
    pub(super) fn backlog(&self) -> &Backlog {
        &self.core.backlog
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    #[inline]
    pub fn stats(&self) -> Stats {
        let totals = self.totals();
        Stats {
            ready: totals.ready,
            // A move settles its messages a moment before it takes them off the count of those departing.
            unacknowledged: totals.taken() - self.departing_count.min(totals.taken()),
            delayed: totals.waiting,
            departing: self.departing_count,
            unreadable: totals.unreadable,
            persistent: totals.durable,
            bytes: totals.live_bytes,
            ready_bytes: totals.ready_bytes,
            memory_bytes: self.core.memory(),
            index_bytes: totals.index_memory,
            on_disk: totals.stored > 0,
            consumers: self.consumers.len() as u64,
            counters: self.counters,
        }
    }

    #[inline]
    pub(super) fn ledger_entry(&self) -> QueueEntry {
        let totals = self.totals();
        let is_read = totals.stored > 0 && totals.ready > 0 && !self.consumers.is_empty();
        QueueEntry { resident: self.core.memory(), cached: totals.cached, is_read }
    }

    /// When the next message to be delivered was published. For one on disk, when the first of its block was.
    pub fn head_published_at(&self) -> Option<Micros> {
        self.backlog().first_ready().map(|id| self.published_at(id))
    }

    /// The same for the ready messages of one block or index page.
    fn published_at(&self, id: BlockId) -> Micros {
        let in_page = || self.backlog().page_of(id).map_or(self.now, |page| page.born);
        self.backlog().get(id).map_or_else(in_page, |block| block.head_published_at())
    }

    /// Acts on all that has changed in this step. Consumers come first: a message that one of them has credit for is
    /// theirs before a length limit or a TTL of zero can take it.
    #[inline]
    pub(super) fn decide(&mut self) {
        self.consumers.hand_over();
        if self.totals().live > 0 {
            self.assign();
            self.expire_newborn();
            self.enforce_length();
        }
    }

    /// Makes a change in the core, and notes it for the journal if it concerns what outlives a restart.
    #[inline]
    fn change_with(&mut self, change: QueueChange, durability: Durability, messages: &Records) {
        let fits = self.core.apply(&change, durability, messages);
        debug_assert!(fits, "{change:?} does not fit");
        if durability == Durability::Durable && self.stored {
            self.changes.push(Change::Queue(self.id, change));
        }
    }

    #[inline]
    fn change(&mut self, change: QueueChange, durability: Durability) {
        self.change_with(change, durability, Records::NONE);
    }

    /// Returns what is wrong, if its counts have drifted from its messages.
    pub fn check(&self) -> Result<(), String> {
        self.core.check()
    }

    /// The blocks that are being filled, with their lengths.
    pub(super) fn open_lengths(&self) -> Vec<(BlockId, usize)> {
        self.open.iter().map(|open| (open.id, open.len)).collect()
    }

    fn pressure(&self) -> Pressure {
        self.memory.pressure
    }
}
