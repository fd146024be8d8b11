//! Which messages belong in memory: those about to be delivered, and a window behind them.

use foldhash::HashSet;

use super::State;
use crate::clock::Micros;
use crate::ledger::{Ledger, Pressure};
use crate::queue::core::{IndexPage, Request, Totals};
use crate::store::{BlockId, Span};

/// What a queue keeps in memory, in blocks, while its messages are about to leave, and while they are not.
const BUSY_WINDOW: u64 = 256;
const IDLE_WINDOW: u64 = 8;
/// Once all queues together hold this much, the busy ones get no more than the idle.
const CROWDED: u64 = 128 << 20;
/// How far beyond its window a queue gets before those who feed it wait for paging.
const MOST_UNPAGED: u64 = 64;
const READ_AHEAD: usize = 4;
/// A queue reads ahead only if its share of memory has room for that.
const READ_AHEAD_BYTES: u64 = 1 << 20;
/// Messages due within this time are about to leave.
const SOON: Micros = 1_000_000;

/// What the memory ledger said at the start of this step.
#[derive(Default)]
pub(super) struct MemoryView {
    pub pressure: Pressure,
    is_crowded: bool,
    may_read_ahead: bool,
}

impl MemoryView {
    #[inline]
    pub fn of(ledger: &Ledger, totals: &Totals) -> Self {
        let pressure = ledger.pressure();
        let may_read_ahead =
            totals.stored > 0 && pressure == Pressure::None && ledger.read_allowance() >= READ_AHEAD_BYTES;
        Self { pressure, is_crowded: ledger.resident() > CROWDED, may_read_ahead }
    }
}

/// How much of a queue is to leave memory, when the broker is short of it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum PageOut {
    /// What is on disk already.
    Cached,
    All,
}

/// What a worker is to read for the queue.
pub(in crate::queue) enum Wanted {
    Page(IndexPage),
    Messages(Request),
}

/// What a worker is to take out of memory.
pub(in crate::queue) struct Evictions {
    pub blocks: Vec<BlockId>,
    pub may_write: bool,
    pub keys: bool,
}

impl State {
    /// Asks for a block's messages from `index` on, or for the index page that has the block.
    pub(super) fn want(&mut self, id: BlockId, index: usize) {
        if !self.wanted.contains(&(id, index)) {
            self.wanted.push((id, index));
        }
    }

    /// The blocks that deliveries will soon come from. A quorum queue delivers from two places.
    fn upcoming(&self) -> impl Iterator<Item = BlockId> {
        let heads = [0].into_iter().chain(self.rivals().map(|(_, normal)| normal));
        heads.flat_map(|head| self.backlog().with_ready(head).take(READ_AHEAD))
    }

    #[inline]
    pub(super) fn read_ahead(&mut self) {
        if self.memory.may_read_ahead {
            let unread =
                |id| self.backlog().get(id).map_or(Some(0), |block| block.first_to_read()).map(|index| (id, index));
            let next: Vec<_> = self.upcoming().filter_map(unread).collect();
            next.into_iter().for_each(|(id, index)| self.want(id, index));
        }
    }

    #[inline]
    pub(in crate::queue) fn wants_reads(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// The next thing to read. It stays wanted until it is in memory, set aside or gone.
    pub(in crate::queue) fn next_wanted(&mut self) -> Option<Wanted> {
        let (backlog, before) = (&self.core.backlog, self.wanted.len());
        let page = |id| backlog.page_of(id).filter(|page| !page.is_unreadable);
        self.wanted
            .retain(|&(id, index)| page(id).is_some() || backlog.get(id).is_some_and(|block| block.must_read(index)));
        let next = self.wanted.first().and_then(|&(id, index)| match backlog.get(id) {
            Some(block) => Some(Wanted::Messages(block.request_from(id, index))),
            None => page(id).cloned().map(Wanted::Page),
        });
        if self.wanted.len() < before {
            self.consumers.iter_mut().for_each(|consumer| consumer.notify());
            self.wake_load_waiters();
        }
        next
    }

    pub(super) fn wake_load_waiters(&mut self) {
        self.load_waiters.drain(..).for_each(|waiter| waiter.wake());
    }

    /// Takes in messages that were read from disk.
    pub(in crate::queue) fn load(&mut self, id: BlockId, spans: Vec<Span>) {
        let spent = self.core.backlog.edit(id, |block| block.load(spans)).unwrap_or_default();
        self.core.backlog.discarded.spans.extend(spent);
    }

    #[inline]
    fn window(&self) -> u64 {
        let is_busy = !self.consumers.is_empty() || self.backlog().next_due() < self.now + SOON;
        let blocks = match (self.settings.lazy, is_busy && !self.memory.is_crowded) {
            (true, _) => 0,
            (false, true) => BUSY_WINDOW,
            (false, false) => IDLE_WINDOW,
        };
        blocks * self.block_size as u64
    }

    pub fn ask_to_page_out(&mut self, how_much: PageOut) {
        if self.page_out_asked < Some(how_much) {
            self.page_out_asked = Some(how_much);
        }
    }

    #[inline]
    fn unwritten_keys(&self) -> usize {
        self.core.keys.as_ref().map_or(0, |keys| keys.unwritten())
    }

    #[inline]
    pub(in crate::queue) fn needs_paging(&mut self) -> bool {
        self.paging_floor = self.paging_floor.min(self.totals().memory);
        self.page_out_asked.is_some() || self.is_over_window_by(1) || self.unwritten_keys() >= self.key_table_len
    }

    #[inline]
    pub fn outruns_paging(&self) -> bool {
        self.is_over_window_by(MOST_UNPAGED) || self.unwritten_keys() >= 4 * self.key_table_len
    }

    #[inline]
    fn is_over_window_by(&self, blocks: u64) -> bool {
        let Some(over) = self.totals().memory.checked_sub(blocks * self.block_size as u64) else { return false };
        over > self.paging_floor && over > self.window()
    }

    /// Blocks that only wait for acks go first, and then those furthest from the head.
    pub(in crate::queue) fn choose_evictions(&mut self) -> Evictions {
        let (resident, asked): (Vec<_>, _) = (self.backlog().resident().rev().collect(), self.page_out_asked.take());
        let least_keys = if asked == Some(PageOut::All) { 1 } else { self.key_table_len };
        let mut evictions = Evictions {
            blocks: Vec::new(),
            may_write: asked != Some(PageOut::Cached),
            keys: self.unwritten_keys() >= least_keys,
        };
        if asked.is_some() {
            let assigned: HashSet<_> = self.consumers.assigned_blocks().collect();
            for id in resident {
                let Some(block) = self.core.backlog.annotate(id) else { continue };
                let is_awaited = block.counts().ready > 0 || assigned.contains(&id);
                evictions.blocks.extend((!std::mem::take(&mut block.just_loaded) || !is_awaited).then_some(id));
            }
            return evictions;
        }
        let mut needed: HashSet<_> =
            self.consumers.assigned_blocks().chain(self.open.iter().map(|open| open.id)).collect();
        needed.extend(self.upcoming());
        let others = resident.into_iter().filter(|id| !needed.contains(id));
        let mut candidates: Vec<_> = others.filter_map(|id| Some((id, self.backlog().get(id)?))).collect();
        candidates.sort_by_key(|(_, block)| block.counts().ready > 0);
        let (mut memory, window) = (self.totals().memory, self.window());
        for (id, block) in candidates {
            if memory > window {
                memory -= block.contents().memory().0;
                evictions.blocks.push(id);
            }
        }
        self.paging_floor = memory;
        evictions
    }

    /// Has paging look at the queue again, after a round that could not write all that it chose.
    pub(in crate::queue) fn repeat_paging(&mut self) {
        self.paging_floor = 0;
    }
}
