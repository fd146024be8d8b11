//! What a leader's queue needs of the disk. All of it may block, and none of it holds the queue's lock while it does.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::core::{Directories, IndexPage, Request};
use super::state::{CheckedKeys, Chosen, Wanted};
use super::storage::{self, Failure, Opened, StoredQueue};
use super::{Queue, Step};
use crate::store::{BlockId, Mask, Piece, ReadError, Records, Segments};

/// How many reads of one kind a queue gets in a turn, so that its deadlines and other queues get theirs.
const READS_IN_A_TURN: usize = 4;

impl Queue {
    fn segments(&self) -> &Segments {
        &self.services.store.segments
    }

    /// Reads messages for a move. Those that the result has as unreadable have been set aside.
    pub fn open(self: &Arc<Self>, request: Request) -> io::Result<Opened> {
        let reads = !request.stored.is_empty();
        let mut opened = storage::read(self.segments(), request);
        if reads {
            self.update(|step| self.conclude_read(step, opened.block, std::mem::take(&mut opened.failures)))?;
        }
        Ok(opened)
    }

    /// Sets aside what could not be read, or returns the error if the queue should wait for it to pass.
    pub(super) fn conclude_read(&self, step: &mut Step, block: BlockId, failures: Vec<Failure>) -> io::Result<()> {
        if failures.is_empty() {
            step.note_read(block);
        }
        for failure in failures {
            let cause = failure.cause.to_string();
            step.set_aside(block, failure)?;
            self.report_unreadable(step, &cause);
        }
        Ok(())
    }

    fn report_unreadable(&self, step: &mut Step, cause: &str) {
        if step.may_warn() {
            tracing::error!(
                "messages of queue '{}' in vhost '{}' cannot be read, and are set aside to be tried again: {cause}",
                self.name(),
                self.vhost
            );
        }
    }

    pub(super) fn try_page(self: &Arc<Self>, page: &IndexPage) -> Result<(), ReadError> {
        storage::load_page(self.segments(), page, |put| self.edit(put))
    }

    /// As [`Queue::conclude_read`], for an index page.
    pub(super) fn give_up_on_page(self: &Arc<Self>, page: &IndexPage, cause: ReadError) -> io::Result<()> {
        let text = cause.to_string();
        self.update(|step| step.set_page_aside(page, cause).map(|()| self.report_unreadable(step, &text)))
    }

    /// Reads what deliveries and deadlines are waiting for. Returns false if it had to stop for want of memory.
    pub fn load_wanted(self: &Arc<Self>) -> io::Result<bool> {
        let (ledger, block_size) = (&self.services.memory, self.services.store.sizes.block as u64);
        for _ in 0..READS_IN_A_TURN {
            match self.update(|step| step.next_wanted()) {
                None => return Ok(true),
                Some(Wanted::Page(page)) => self.try_page(&page).or_else(|cause| self.give_up_on_page(&page, cause))?,
                Some(Wanted::Messages(_)) if !ledger.allows_reading() => return Ok(false),
                Some(Wanted::Messages(request)) => {
                    let Some(opened) = storage::read_window(self.segments(), ledger, request, 2 * block_size) else {
                        return Ok(false);
                    };
                    self.update(|step| {
                        self.conclude_read(step, opened.block, opened.failures)?;
                        step.load(opened.block, opened.loaded);
                        io::Result::Ok(())
                    })?;
                }
            }
        }
        // This tells those who wait for the last of them.
        self.update(|step| step.next_wanted());
        Ok(true)
    }

    /// Tries again some of what was set aside, if that is due.
    pub fn retry_unreadable(self: &Arc<Self>) {
        for _ in 0..READS_IN_A_TURN {
            match self.update(|step| step.next_to_retry()) {
                None => return,
                Some(Wanted::Page(page)) => _ = self.try_page(&page),
                Some(Wanted::Messages(request)) => {
                    let opened = storage::read(self.segments(), request);
                    self.update(|step| step.take_back(opened.block, &opened.unreadable));
                }
            }
        }
    }

    /// Sweeps the blocks that are due.
    pub fn sweep_due(self: &Arc<Self>) -> io::Result<()> {
        let Chosen { horizon, blocks } = self.update(|step| step.due_blocks());
        if !blocks.is_empty() {
            let blocks = self.read_directories(blocks)?;
            self.update(|step| step.sweep(horizon, blocks));
        }
        Ok(())
    }

    /// Has the disk start on the messages whose deadlines are near.
    pub fn fetch_near(self: &Arc<Self>) -> io::Result<()> {
        let Chosen { horizon, blocks } = self.update(|step| step.near_blocks());
        if !blocks.is_empty() {
            let blocks = self.read_directories(blocks)?;
            for (piece, slots) in self.update(|step| step.plan_fetches(horizon, blocks)) {
                piece.will_read(self.segments(), slots.as_deref());
            }
        }
        Ok(())
    }

    fn read_directories(
        self: &Arc<Self>,
        blocks: Vec<(BlockId, Vec<Piece>)>,
    ) -> io::Result<Vec<(BlockId, Directories)>> {
        blocks.iter().flat_map(|(_, pieces)| pieces).for_each(|piece| piece.will_read_directory(self.segments()));
        let mut all = Vec::with_capacity(blocks.len());
        for (id, pieces) in blocks {
            let mut read = Directories::default();
            for piece in pieces {
                match piece.slots(self.segments()) {
                    Ok(slots) => {
                        read.slots.extend(slots);
                        read.pieces.push(piece);
                    }
                    Err(cause) => {
                        let failure = Failure { messages: Mask::all_of(&piece.indexes()), bytes: piece.size(), cause };
                        self.update(|step| self.conclude_read(step, id, vec![failure]))?;
                    }
                }
            }
            all.push((id, read));
        }
        Ok(all)
    }

    /// Takes out of memory what the queue should not keep there. Returns false if it has to be tried again later.
    pub fn page_out(self: &Arc<Self>) -> io::Result<bool> {
        let Some(evictions) = self.update(|step| step.needs_paging().then(|| step.choose_evictions())) else {
            return Ok(true);
        };
        let outcome = storage::page_out(self, &evictions.blocks, evictions.may_write)
            .and_then(|is_complete| Ok((!evictions.keys || storage::write_keys(self)?) && is_complete));
        if !matches!(outcome, Ok(true)) {
            self.update(|step| step.repeat_paging());
        }
        outcome
    }

    /// Looks on disk for the keys of `messages[indexes]`, if the queue deduplicates. It may be called on one of the
    /// runtime's threads, and with no queue locked.
    #[inline]
    pub fn check_keys(
        self: &Arc<Self>,
        messages: &Records,
        indexes: impl Iterator<Item = usize>,
    ) -> Option<CheckedKeys> {
        if !self.deduplicates.load(Relaxed) {
            return None;
        }
        let search = self.inner.lock().state.begin_key_search()?;
        let may_need_pages = search.may_need_pages;
        let checked = search.run(messages, indexes, self.segments(), &self.services.memory);
        let mut unchecked = checked.unchecked;
        if may_need_pages {
            for page in self.read(|state| state.pages_of_originals(&checked)) {
                unchecked += u64::from(tokio::task::block_in_place(|| self.try_page(&page)).is_err());
            }
        }
        if unchecked > 0 {
            self.report_unchecked(unchecked);
        }
        Some(checked)
    }

    #[cold]
    fn report_unchecked(self: &Arc<Self>, count: u64) {
        self.update(|step| {
            step.count_unchecked_keys(count);
            if step.may_warn() {
                let (name, vhost) = (self.name(), &self.vhost);
                tracing::error!(
                    "the deduplication keys of queue '{name}' in vhost '{vhost}' cannot be read, so repeats may get in"
                );
            }
        });
    }
}
