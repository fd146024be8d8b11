//! One queue's state machine. It does no I/O and reads no clock: it is told the time, and notes what must be
//! journalled, read or written for whoever holds its lock.

mod arrive;
mod deliver;
mod expire;
mod life;
mod page;
mod recover;
mod settle;

use std::collections::VecDeque;
use std::task::Waker;

pub use self::arrive::Sender;
pub use self::deliver::{Delivery, Fetched};
pub use self::expire::{Chosen, Departure, Prepared};
use self::life::Life;
pub use self::recover::Recovered;
pub use self::settle::{Disposition, Requeue};
use super::Identity;
use super::backlog::{Backlog, Totals};
use super::block::Settled;
use super::consumers::Consumers;
use super::death::DeathReason;
use super::seen_keys::SeenKeys;
use super::settings::QueueSettings;
use super::stats::{Counters, Stats};
use crate::clock::Micros;
use crate::store::{BlockId, Change, QueueChange, QueueId, Run};

/// How short of memory the broker is.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Pressure {
    #[default]
    None,
    Paging,
    Alarm,
}

#[derive(Default)]
pub struct State {
    id: QueueId,
    /// Whether the queue outlives a restart.
    stored: bool,
    /// Whether this holds a delayed exchange's messages, which leave when their deadline comes.
    holds_delayed: bool,
    block_size: usize,
    settings: QueueSettings,
    started: Micros,
    now: Micros,
    pressure: Pressure,
    life: Life,
    last_used: Micros,

    backlog: Backlog,
    blocks_made: u64,
    /// The block that is being filled, for each priority in use.
    open: Vec<(u8, BlockId)>,
    consumers: Consumers,
    seen_keys: Option<Box<SeenKeys>>,
    /// Taken messages that must be moved elsewhere, in order.
    departing: VecDeque<(Run, DeathReason)>,
    /// Those that a worker has taken off that list, and is moving.
    moving: Vec<Run>,
    departing_count: u64,
    counters: Counters,

    /// Blocks to be read from disk, and the `basic.get`s that wait for that.
    wanted: Vec<BlockId>,
    load_waiters: Vec<Waker>,
    /// The memory that the last round of paging could not free.
    paging_floor: u64,
    /// Memory is short, and everything is to be paged out.
    squeezed: bool,
    /// What the journal has yet to be told.
    changes: Vec<Change>,
}

impl State {
    pub(super) fn start(self, queue: &Identity, settings: QueueSettings, block_size: usize, now: Micros) -> Self {
        let (id, stored, holds_delayed) = (queue.id, queue.is_stored(), queue.holds_delayed);
        let consumers = Consumers::new(settings.single_active_consumer);
        Self { id, stored, holds_delayed, block_size, settings, started: now, now, last_used: now, consumers, ..self }
    }

    #[inline]
    pub(super) fn observe(&mut self, now: Micros, pressure: Pressure) {
        self.now = if let Life::Draining { since } = self.life { since } else { self.now.max(now) };
        if std::mem::replace(&mut self.pressure, pressure) > pressure {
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
            self.seen_keys = None;
        }
        self.settings = settings;
    }

    #[inline]
    pub(super) fn totals(&self) -> &Totals {
        self.backlog.totals()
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
            unacknowledged: (totals.live - totals.ready - totals.waiting).saturating_sub(self.departing_count),
            delayed: totals.waiting,
            departing: self.departing_count,
            persistent: totals.durable,
            bytes: totals.live_bytes,
            ready_bytes: totals.ready_bytes,
            memory_bytes: totals.memory,
            on_disk: totals.stored_blocks > 0,
            unsaved_marks: totals.unsaved_marks,
            consumers: self.consumers.len() as u64,
            counters: self.counters,
        }
    }

    /// When the next message to be delivered was published. For one on disk, when the first of its block was.
    pub fn head_published_at(&self) -> Option<Micros> {
        let id = self.backlog.with_ready().next()?;
        let block = self.backlog.get(id)?;
        let index = block.runs(id, |word| word.ready).next()?.indexes().next()?;
        Some(block.records().map_or(block.born, |records| records.get(index).envelope.published_at))
    }

    /// Does what the changes made under this lock allow. Consumers come first: a message that one of them has
    /// credit for is theirs before a length limit or a TTL of zero can take it.
    #[inline]
    pub(super) fn advance(&mut self) {
        if self.totals().live > 0 {
            self.dispatch();
            self.expire_newborn();
            self.enforce_length();
        }
    }

    #[inline]
    fn record(&mut self, change: QueueChange) {
        self.changes.push(Change::Queue(self.id, change));
    }

    #[inline]
    fn record_settled(&mut self, Settled { run, body_bytes }: Settled) {
        if run.mask != 0 {
            self.record(QueueChange::Settle { run, body_bytes });
        }
    }

    #[inline]
    pub(super) fn changes(&mut self) -> &mut Vec<Change> {
        &mut self.changes
    }

    #[inline]
    pub(super) fn backlog(&mut self) -> &mut Backlog {
        &mut self.backlog
    }

    pub(super) fn blocks_made(&self) -> u64 {
        self.blocks_made
    }

    /// The blocks that are being filled, with their lengths.
    pub(super) fn open_lengths(&self) -> Vec<(BlockId, usize)> {
        self.open.iter().filter_map(|(_, id)| Some((*id, self.backlog.get(*id)?.len()))).collect()
    }
}
