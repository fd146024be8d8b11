//! Looking through a queue's ready messages, in the order of delivery, without changing it.

use std::io;
use std::sync::Arc;

use super::Queue;
use super::core::IndexPage;
use super::state::{State, Wanted};
use super::storage::{self, Opened};
use crate::clock::Micros;
use crate::store::{BLOCK_LEN, BlockId, Mask, Message, ReadError, Run, serial_of};

/// Covers only what was in the queue when it began, so it ends however fast more arrives.
pub struct Scan {
    queue: Arc<Queue>,
    next_block: BlockId,
    blocks_made: u64,
    /// The blocks that were being filled at the start, with their lengths then.
    open: Vec<(BlockId, usize)>,
}

/// The messages of one block that were ready when it was read.
pub struct Page {
    pub opened: Opened,
    flags: Flags,
}

#[derive(Default)]
struct Flags {
    ready: Mask,
    durable: Mask,
    delivered: Mask,
}

pub struct Scanned<'a> {
    pub message: Message<'a>,
    /// When it expires, or comes due at a delayed exchange.
    pub deadline: Micros,
    pub redelivered: bool,
    pub durable: bool,
    /// Its place in the queue.
    pub run: Run,
}

impl Page {
    pub fn messages(&self) -> impl Iterator<Item = Scanned<'_>> {
        self.flags.ready.without(&self.opened.unreadable).indexes().map(|index| {
            let (message, deadline) = self.opened.get(index);
            Scanned {
                redelivered: self.flags.delivered.contains(index) || message.envelope.redelivered,
                durable: self.flags.durable.contains(index),
                run: Run::single(self.opened.block, index),
                message,
                deadline,
            }
        })
    }
}

impl Queue {
    pub fn scan(self: &Arc<Self>) -> Scan {
        let (blocks_made, open) = self.read(|state| (state.core.blocks_made(), state.open_lengths()));
        Scan { queue: self.clone(), next_block: 0, blocks_made, open }
    }

    /// Reads the index page that a block has gone into since it was scanned, so that its messages can be taken.
    pub fn recall(self: &Arc<Self>, page: &Page) -> io::Result<()> {
        let index_page = self.read(|state| state.backlog().page_of(page.opened.block).cloned());
        index_page.map_or(Ok(()), |index_page| Ok(self.try_page(&index_page)?))
    }
}

impl Scan {
    fn next_wanted(&self, state: &State) -> Option<(Wanted, Flags)> {
        let backlog = state.backlog();
        // The scan's place may have gone into an index page since the last step.
        let from = backlog.page_of(self.next_block).map_or(self.next_block, |page| page.first);
        let id = backlog.with_ready(from).find(|id| serial_of(*id) < self.blocks_made)?;
        let Some(block) = backlog.get(id) else {
            return Some((Wanted::Page(backlog.page_of(id)?.clone()), Flags::default()));
        };
        let len = self.open.iter().find(|(open, _)| *open == id).map_or(BLOCK_LEN, |(_, len)| *len);
        let (ready, durable) = (block.ready().within(&(0..len)), block.mask(|word| word.durable));
        let flags = Flags { ready, durable, delivered: block.mask(|word| word.delivered) };
        Some((Wanted::Messages(block.request(id, &ready)), flags))
    }

    /// Damage is set aside, and the scan goes on. An I/O error ends it, and changes nothing.
    fn load(&self, page: &IndexPage) -> io::Result<()> {
        match self.queue.try_page(page) {
            Err(ReadError::Damaged) => self.queue.give_up_on_page(page, ReadError::Damaged),
            outcome => Ok(outcome?),
        }
    }

    fn check(&self, mut opened: Opened, flags: Flags) -> io::Result<Page> {
        let mut failures = std::mem::take(&mut opened.failures);
        if let Some(failure) = failures.extract_if(.., |failure| matches!(failure.cause, ReadError::Io(_))).next() {
            return Err(failure.cause.into());
        }
        if !failures.is_empty() {
            self.queue.update(|step| self.queue.conclude_read(step, opened.block, failures))?;
        }
        Ok(Page { opened, flags })
    }
}

/// Each step may read from disk.
impl Iterator for Scan {
    type Item = io::Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.queue.read(|state| self.next_wanted(state))? {
                (Wanted::Page(page), _) => {
                    if let Err(error) = self.load(&page) {
                        return Some(Err(error));
                    }
                }
                (Wanted::Messages(request), flags) => {
                    self.next_block = request.block + 1;
                    return Some(self.check(storage::read(&self.queue.services.store.segments, request), flags));
                }
            }
        }
    }
}
