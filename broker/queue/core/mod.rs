//! A queue's passive core: its messages, what has become of them, and its deduplication keys.
//!
//! All that outlives a restart changes through [`Core::apply`], whether the change comes from live traffic, from
//! recovery or from a leader's journal. The core decides nothing, reads no clock and does no I/O.

mod backlog;
mod block;
mod index_page;
mod key_table;
mod keys;
mod totals;

use std::sync::Arc;

pub use self::backlog::{Backlog, Discarded};
pub use self::block::{Alike, Block, Directories, Durability, OVERHEAD_BYTES, Prefetch, Request, Unsaved, Word};
pub use self::index_page::IndexPage;
pub use self::key_table::KeyTable;
pub use self::keys::{Epoch, Keys, Outlook};
pub use self::totals::Totals;
use crate::clock::Micros;
use crate::store::{BlockId, ImagePart, KeyExpiry, KeyRun, QueueChange, Records, Segments, StoredKey, serial_of};

#[derive(Default)]
pub struct Core {
    pub(super) backlog: Backlog,
    /// Absent in a queue that has never seen one.
    pub(super) keys: Option<Box<Keys>>,
    blocks_made: u64,
    has_ended: bool,
}

/// What a checkpoint needs to hear of a queue, and what must be written before it is complete.
pub struct CoreImage {
    pub blocks_made: u64,
    pub parts: Vec<(ImagePart, Vec<Unsaved>)>,
    pub key_tables: Vec<Arc<KeyTable>>,
}

impl Core {
    /// Makes one change to messages or keys of one `durability`. `messages` are those of its journal record.
    ///
    /// The [page that it needs](Core::page_needed) must have been loaded. Returns false, and changes nothing, if the
    /// change does not fit, which a leader's own changes always do.
    #[inline]
    pub fn apply(&mut self, change: &QueueChange, durability: Durability, messages: &Records) -> bool {
        let backlog = &mut self.backlog;
        let fits = match *change {
            QueueChange::Append(ref arrival) => {
                self.blocks_made = self.blocks_made.max(serial_of(arrival.block) + 1);
                backlog.edit_or_start(arrival.block, |block| block.append(arrival, durability, messages))
            }
            QueueChange::Settle { run, body_bytes } => {
                backlog.edit(run.block, |block| block.settle(run, durability, body_bytes))
            }
            QueueChange::SetState { block, state } => backlog.edit(block, |block| block.set_state(state, durability)),
            QueueChange::Wake(run) => backlog.edit(run.block, |block| block.wake(run, durability)),
            QueueChange::Purge { block, ref kept, kept_bytes } => {
                backlog.edit(block, |block| block.purge(kept, durability, kept_bytes))
            }
            QueueChange::Frontier { block, index } => backlog.edit(block, |block| block.advance_frontier(index)),
            QueueChange::Delivered { block, ref messages } => {
                backlog.edit(block, |block| block.withdraw_frontier(messages))
            }
            QueueChange::DropBlocks { first, last } => {
                backlog.remove(first..=last);
                Some(true)
            }
            QueueChange::Key(key) => {
                self.keys.get_or_insert_default().insert(StoredKey::new(key, durability == Durability::Durable));
                Some(true)
            }
            QueueChange::ForgetKeys { below } => {
                self.keys.get_or_insert_default().forget_below(below);
                Some(true)
            }
            QueueChange::End => {
                backlog.remove(0..=BlockId::MAX);
                backlog.discarded.keys = self.keys.take();
                self.has_ended = true;
                Some(true)
            }
        };
        fits == Some(true)
    }

    /// An index page whose blocks `change` is about, other than by dropping them all.
    pub fn page_needed(&self, change: &QueueChange) -> Option<&IndexPage> {
        match *change {
            QueueChange::Append(arrival) => self.backlog.page_of(arrival.block),
            QueueChange::Settle { run, .. } | QueueChange::Wake(run) => self.backlog.page_of(run.block),
            QueueChange::SetState { block, .. }
            | QueueChange::Purge { block, .. }
            | QueueChange::Frontier { block, .. }
            | QueueChange::Delivered { block, .. } => self.backlog.page_of(block),
            QueueChange::DropBlocks { first, last } => {
                let mut at_the_ends = [first, last].into_iter().filter_map(|id| self.backlog.page_of(id));
                at_the_ends.find(|page| page.first < first || page.last > last)
            }
            QueueChange::Key(_) | QueueChange::ForgetKeys { .. } | QueueChange::End => None,
        }
    }

    #[inline]
    pub fn totals(&self) -> &Totals {
        self.backlog.totals()
    }

    /// The memory that paging can free.
    #[inline]
    pub fn memory(&self) -> u64 {
        self.totals().memory + self.keys.as_ref().map_or(0, |keys| keys.memory())
    }

    #[inline]
    pub fn blocks_made(&self) -> u64 {
        self.blocks_made
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The serials of the keys that are not forgotten.
    #[inline]
    pub fn key_serials(&self) -> std::ops::Range<u64> {
        self.keys.as_ref().map_or(0..0, |keys| keys.oldest_serial..keys.next_serial)
    }

    /// Whether a key blocks repeats. One whose message is in an index page does not, as that may have been settled.
    #[inline]
    pub fn is_in_force(&self, key: &StoredKey, now: Micros) -> bool {
        key.serial() >= self.key_serials().start
            && match key.expiry() {
                KeyExpiry::At(time) => now < time,
                KeyExpiry::WithMessage { block, index } => {
                    self.backlog.get(block).is_some_and(|block| block.is_live(index.into()))
                }
            }
    }

    pub fn outlook(&self, now: Micros) -> Outlook {
        Outlook { now, oldest_serial: self.key_serials().start, blocks: self.backlog.id_ranges() }
    }

    /// For a new leader. Whatever lies before a frontier may have been delivered by the last one.
    pub fn assume_delivered(&mut self) {
        self.backlog.assume_delivered();
    }

    /// Whether the next checkpoint has anything to hear.
    pub fn has_changed(&self) -> bool {
        self.backlog.has_changed() || self.keys.as_ref().is_some_and(|keys| keys.has_changed())
    }

    /// All of the queue, or what has changed since the last call.
    pub fn image(&mut self, is_full: bool) -> CoreImage {
        let keys = self.keys.as_mut().filter(|keys| is_full || keys.has_changed());
        let mut image =
            CoreImage { blocks_made: self.blocks_made, parts: self.backlog.image(is_full), key_tables: Vec::new() };
        if let Some(keys) = keys {
            image.parts.extend(keys.image(is_full).into_iter().map(|part| (part, Vec::new())));
            image.key_tables = keys.freeze();
        }
        image
    }

    /// Takes in an image, on top of those of earlier checkpoints.
    pub fn restore(&mut self, blocks_made: u64, parts: Vec<ImagePart>, segments: &Segments) {
        self.blocks_made = blocks_made;
        for part in parts {
            match part {
                ImagePart::Removed(id) => self.backlog.remove(id..=id),
                ImagePart::Block(image) => {
                    let block =
                        Block::from_image(&image, self.backlog.get(image.id), true, &|place| segments.claim(place));
                    self.backlog.remove(image.id..=image.id);
                    self.backlog.insert(image.id, block);
                }
                ImagePart::IndexPage(image) => self.backlog.insert_page(IndexPage::from_image(image, segments)),
                ImagePart::KeySerials { next, oldest } => {
                    let keys = self.keys.get_or_insert_default();
                    (keys.next_serial, keys.oldest_serial) = (next, oldest);
                }
                ImagePart::KeyRun(image) => {
                    self.keys.get_or_insert_default().restore_run(image.id, KeyRun::from_image(image, segments));
                }
                ImagePart::KeyRunRemoved(id) => _ = self.keys.get_or_insert_default().replace_runs(&[id], None),
            }
        }
        self.backlog.discarded = Discarded::default();
    }

    /// Returns what is wrong, if its counts have drifted from its messages.
    pub fn check(&self) -> Result<(), String> {
        self.backlog.check()
    }
}
