//! Which blocks belong in memory: those about to be delivered, and a window behind them.

use std::sync::Arc;

use foldhash::HashSet;

use super::{Pressure, State};
use crate::clock::Micros;
use crate::store::{BlockId, Extent, Records, Run};

/// What a queue keeps in memory, in blocks, while its messages are about to leave, and while they are not.
const BUSY_WINDOW: u64 = 256;
const IDLE_WINDOW: u64 = 8;
/// How far beyond its window a queue gets before its publishers wait for paging.
const MOST_UNPAGED: u64 = 64;
const READ_AHEAD: usize = 4;
/// Messages due within this time are about to leave.
const SOON: Micros = 1_000_000;

impl State {
    pub(super) fn want(&mut self, id: BlockId) {
        if !self.wanted.contains(&id) {
            self.wanted.push(id);
        }
    }

    #[inline]
    pub(super) fn read_ahead(&mut self) {
        if self.totals().stored_blocks > 0 && self.pressure == Pressure::None {
            let on_disk = |id: &BlockId| self.backlog.get(*id).is_some_and(|block| block.records().is_none());
            let next: Vec<_> = self.backlog.with_ready().take(READ_AHEAD).filter(on_disk).collect();
            next.into_iter().for_each(|id| self.want(id));
        }
    }

    #[inline]
    pub(in crate::queue) fn wants_blocks(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// The next block to read, and its stored marks. It stays wanted until it is in memory or gone.
    pub(in crate::queue) fn next_wanted(&mut self) -> Option<(BlockId, Extent, Option<Extent>)> {
        let on_disk = |id| self.backlog.get(id).filter(|block| block.records().is_none())?.extent();
        let before = self.wanted.len();
        self.wanted.retain(|id| on_disk(*id).is_some());
        let marks = |id| self.backlog.get(id)?.stored_marks().cloned();
        let next = self.wanted.first().and_then(|&id| Some((id, on_disk(id)?.clone(), marks(id))));
        if self.wanted.len() < before {
            self.consumers.iter_mut().for_each(|consumer| consumer.notify());
            self.load_waiters.drain(..).for_each(|waiter| waiter.wake());
        }
        next
    }

    /// Settles messages that were found damaged. `whole` is their block, unless they were read by their slots.
    pub(in crate::queue) fn discard_damaged(&mut self, id: BlockId, whole: Option<&Records>, damaged: &[usize]) {
        for run in damaged.iter().map(|index| Run::single(id, *index)) {
            let settled = self.backlog.edit(id, |block| {
                whole.into_iter().for_each(|records| block.learn_sizes(records.entries()));
                block.settle(run)
            });
            settled.into_iter().for_each(|settled| self.record_settled(settled));
        }
    }

    #[inline]
    fn window(&self) -> u64 {
        let busy = !self.consumers.is_empty() || self.backlog.next_due() < self.now + SOON;
        let blocks = if self.settings.lazy {
            0
        } else if busy {
            BUSY_WINDOW
        } else {
            IDLE_WINDOW
        };
        blocks * self.block_size as u64
    }

    /// Asks for all of the queue to be paged out.
    pub fn squeeze(&mut self) {
        self.squeezed = true;
    }

    #[inline]
    pub(in crate::queue) fn needs_paging(&mut self) -> bool {
        self.paging_floor = self.paging_floor.min(self.totals().memory);
        self.squeezed || self.is_over_window_by(1)
    }

    #[inline]
    pub(in crate::queue) fn outruns_paging(&self) -> bool {
        self.is_over_window_by(MOST_UNPAGED)
    }

    #[inline]
    fn is_over_window_by(&self, blocks: u64) -> bool {
        let Some(over) = self.totals().memory.checked_sub(blocks * self.block_size as u64) else { return false };
        over > self.paging_floor && over > self.window()
    }

    /// The blocks to page out now: first those that only wait for acks, then those furthest from the head.
    pub(in crate::queue) fn choose_evictions(&mut self) -> Vec<BlockId> {
        let resident: Vec<_> = self.backlog.resident().rev().collect();
        if std::mem::take(&mut self.squeezed) {
            let mut spared = |id: &BlockId| self.backlog.edit(*id, |block| std::mem::take(&mut block.just_loaded));
            return resident.into_iter().filter(|id| spared(id) == Some(false)).collect();
        }
        let mut needed: HashSet<_> = self.consumers.dealt_blocks().chain(self.open.iter().map(|(_, id)| *id)).collect();
        needed.extend(self.backlog.with_ready().take(READ_AHEAD));
        let mut candidates: Vec<_> = resident
            .into_iter()
            .filter(|id| !needed.contains(id))
            .filter_map(|id| Some((id, self.backlog.get(id)?)))
            .collect();
        candidates.sort_by_key(|(_, block)| block.ready > 0);
        let (mut memory, window) = (self.totals().memory, self.window());
        let mut chosen = Vec::new();
        for (id, block) in candidates {
            if memory > window {
                memory -= block.records().map_or(0, |records| records.footprint() as u64);
                chosen.push(id);
            }
        }
        self.paging_floor = memory;
        chosen
    }

    /// Drops a stored block from memory. The caller frees the records, outside the lock.
    pub(in crate::queue) fn evict(&mut self, id: BlockId) -> Option<Arc<Records>> {
        self.backlog.edit(id, |block| block.evict())?
    }
}
