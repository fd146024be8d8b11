//! Messages that cannot be read from disk. They are set aside, so that the queue goes on, and tried again.
//!
//! Nothing of this is journalled: the fault may pass, and another node may have a good copy. Only a purge or an
//! operator drops them.

use std::io;

use super::{State, Wanted};
use crate::clock::{Micros, NEVER};
use crate::queue::core::{Block, IndexPage};
use crate::queue::storage::Failure;
use crate::store::{BlockId, Mask, ReadError};

/// An I/O error often passes, so the queue waits this long, and keeps its order, before it sets messages aside.
const PATIENCE: Micros = 10_000_000;
/// The first and the longest wait before what was set aside is tried again.
const RETRY_WAITS: [Micros; 2] = [1_000_000, 30_000_000];
/// A deleted queue's time stands still, so its patience is a count of failures. They come about once a second.
const PATIENCE_IN_FAILURES: u32 = 10;

/// A series of I/O errors. It ends when the block that began it is read, since reading others proves nothing.
#[derive(Clone, Copy)]
struct Failing {
    block: BlockId,
    since: Micros,
    latest: Micros,
    count: u32,
}

pub(super) struct ReadTrouble {
    failing: Option<Failing>,
    retry_at: Micros,
    retry_wait: Micros,
    /// Where the round of retries that is under way goes on.
    retry_from: BlockId,
}

impl State {
    fn read_trouble(&mut self) -> &mut ReadTrouble {
        let new = || ReadTrouble { failing: None, retry_at: NEVER, retry_wait: RETRY_WAITS[0], retry_from: 0 };
        self.read_trouble.get_or_insert_with(|| Box::new(new()))
    }

    pub(in crate::queue) fn note_read(&mut self, block: BlockId) {
        self.read_trouble.iter_mut().for_each(|trouble| _ = trouble.failing.take_if(|failing| failing.block == block));
    }

    /// Whether reads have failed for so long that the fault is unlikely to pass.
    pub fn cannot_be_read(&self) -> bool {
        let failing = self.read_trouble.as_ref().and_then(|trouble| trouble.failing);
        failing.is_some_and(|failing| failing.count >= PATIENCE_IN_FAILURES)
    }

    /// Returns the error if the queue should wait, and otherwise plans a retry. A deleted queue always waits, as its
    /// end would drop what it had set aside.
    fn give_up_on(&mut self, block: BlockId, cause: ReadError) -> io::Result<()> {
        let (now, is_deleted) = (self.now, self.is_deleted());
        let trouble = self.read_trouble();
        if let ReadError::Io(error) = cause {
            // A series also ends after a silence, as its block may have been purged.
            trouble.failing.take_if(|failing| now > failing.latest + PATIENCE);
            let failing = trouble.failing.get_or_insert(Failing { block, since: now, latest: now, count: 0 });
            (failing.latest, failing.count) = (now, failing.count.saturating_add(1));
            if now < failing.since + PATIENCE || is_deleted {
                return Err(error);
            }
        }
        trouble.retry_wait = RETRY_WAITS[0];
        trouble.retry_at = trouble.retry_at.min(now + RETRY_WAITS[0]);
        Ok(())
    }

    pub(in crate::queue) fn set_aside(&mut self, id: BlockId, failure: Failure) -> io::Result<()> {
        self.give_up_on(id, failure.cause)?;
        self.core.backlog.edit(id, |block| block.put_aside(&failure.messages, failure.bytes));
        Ok(())
    }

    pub(in crate::queue) fn set_page_aside(&mut self, page: &IndexPage, cause: ReadError) -> io::Result<()> {
        self.give_up_on(page.first, cause).map(|()| self.core.backlog.put_page_aside(page.first))
    }

    #[inline]
    pub(in crate::queue) fn next_retry(&self) -> Micros {
        self.read_trouble.as_ref().filter(|_| !self.is_deleted()).map_or(NEVER, |trouble| trouble.retry_at)
    }

    /// The next of a round of retries, in the order of delivery. `None` ends the round, and plans the next.
    pub(in crate::queue) fn next_to_retry(&mut self) -> Option<Wanted> {
        let from = self.read_trouble.as_ref().filter(|_| self.next_retry() <= self.now)?.retry_from;
        let block = self.backlog().blocks(from..).find(|(_, block)| !block.set_aside().is_empty());
        let page = self.backlog().pages().find(|page| page.is_unreadable && page.first >= from);
        let block = block.map(|(id, block)| (id, Wanted::Messages(block.request_unreadable(id))));
        let page = page.map(|page| (page.first, Wanted::Page(page.clone())));
        let (next, now) = (block.into_iter().chain(page).min_by_key(|(id, _)| *id), self.now);
        let trouble = self.read_trouble();
        match &next {
            Some((id, _)) => trouble.retry_from = id + 1,
            None if from == 0 => trouble.retry_at = NEVER,
            None => {
                (trouble.retry_from, trouble.retry_at) = (0, now + trouble.retry_wait);
                trouble.retry_wait = RETRY_WAITS[1].min(2 * trouble.retry_wait);
            }
        }
        next.map(|(_, retry)| retry)
    }

    /// Takes back a block's messages that were set aside, but for those that are `still` unreadable.
    pub(in crate::queue) fn take_back(&mut self, id: BlockId, still: &Mask) {
        let stale = self.core.backlog.edit(id, |block| block.take_back(still)).unwrap_or_default();
        self.core.backlog.discarded.spans.extend(stale);
    }

    /// Gives up for good the blocks and index pages that have nothing left but unreadable messages. Returns how many
    /// messages that drops.
    pub fn drop_unreadable(&mut self) -> u64 {
        let (backlog, before) = (self.backlog(), self.totals().live);
        let is_lost =
            |block: &Block| block.counts().taken() == 0 && block.set_aside().count() == u32::from(block.counts().live);
        let blocks = backlog.blocks(..).filter(|(_, block)| is_lost(block)).map(|(id, _)| (id, id));
        let pages = backlog.pages().filter(|page| page.is_unreadable).map(|page| (page.first, page.last));
        blocks.chain(pages).collect::<Vec<_>>().into_iter().for_each(|(first, last)| self.drop_blocks(first, last));
        before - self.totals().live
    }
}
