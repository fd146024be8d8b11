//! A block's way to the disk and back, by paging and by a checkpoint.

use std::sync::Arc;

use super::{Block, Detail, OVERHEAD_BYTES, ReadMarks, Word};
use crate::clock::NEVER;
use crate::store::{BlockId, BlockImage, Extent, Mark, Place, Records, Segments};

impl Block {
    fn weight(&self) -> u32 {
        self.live_bytes.saturating_add(u32::from(self.live) * OVERHEAD_BYTES)
    }

    /// An estimate of how many bytes of its extent are still needed.
    pub fn needed_on_disk(&self) -> u64 {
        let len = self.extent.as_ref().map_or(0, |extent| u64::from(extent.place().len));
        len.min(len * u64::from(self.weight()) / u64::from(self.stored_weight.max(1)))
    }

    pub fn set_extent(&mut self, extent: Extent) {
        self.stored_weight = self.weight();
        self.extent = Some(extent);
    }

    /// Notes that `records` have been written again, and returns the extent that the block had before.
    pub fn relocate(&mut self, extent: Extent, records: &Records) -> Option<Extent> {
        if !self.slots().is_empty() {
            self.learn_sizes(records.entries());
        }
        if let Some(detail) = &mut self.detail {
            (detail.slots, detail.slots_until, detail.fetched_until) = Default::default();
        }
        let before = self.extent.take();
        self.set_extent(extent);
        before
    }

    /// Does nothing if `marks` are out of date.
    pub fn load(&mut self, records: Arc<Records>, marks: Option<ReadMarks>) {
        if self.learn_marks(marks) {
            self.records = Some(records);
            self.just_loaded = true;
        }
    }

    /// Lets go of the records, if they are on disk.
    pub fn evict(&mut self) -> Option<Arc<Records>> {
        let records = self.records.take_if(|_| self.extent.is_some())?;
        if self.taken() > 0 {
            self.learn_sizes(records.entries());
        }
        Some(records)
    }

    /// The block as a restart must find it: its durable messages, none taken. `place` is blank until it is stored.
    pub fn image(&self, id: BlockId) -> BlockImage {
        let word = |n| self.word(n);
        let words = (0..self.word_count()).map(word).map(|word| (word.durable, word.redelivered | !word.ready));
        let is_durable = |mark: &&Mark| word((mark.index / 64) as u8).durable >> (mark.index % 64) & 1 == 1;
        let stored_marks = self.image_of_stored_marks();
        // A sweep finds the deadlines of those that were taken, and the bytes of those that wait.
        let needs_sweep = (self.has_deadlines && self.taken() > 0)
            || (stored_marks.is_some() && (self.taken() > 0 || self.durable < self.live));
        BlockImage {
            id,
            place: self.extent.as_ref().map_or_else(Place::default, Extent::place),
            len: self.len,
            body_bytes: self.durable_bytes,
            born: self.born,
            due: if needs_sweep { 0 } else { self.due },
            redelivered: self.all_redelivered,
            words: if self.detail.is_some() { words.collect() } else { Vec::new() },
            marks: self.unsaved_marks().iter().filter(is_durable).copied().collect(),
            stored_marks,
        }
    }

    pub fn from_image(image: BlockImage, segments: &Segments) -> Self {
        let word =
            |&(live, redelivered): &(u64, u64)| Word { live, ready: live, waiting: 0, durable: live, redelivered };
        let words: Vec<_> = image.words.iter().map(word).collect();
        let live =
            if words.is_empty() { image.len } else { words.iter().map(|word| word.live.count_ones() as u16).sum() };
        let mut block = Self {
            detail: (!words.is_empty()).then(|| Box::new(Detail { words, ..Detail::default() })),
            due: image.due,
            born: image.born,
            live_bytes: image.body_bytes,
            ready_bytes: image.body_bytes,
            durable_bytes: image.body_bytes,
            len: image.len,
            live,
            ready: live,
            durable: live,
            all_redelivered: image.redelivered,
            has_deadlines: image.due != NEVER,
            ..Self::default()
        };
        block.set_extent(segments.claim(image.place));
        if let Some(stored) = &image.stored_marks {
            block.restore_stored_marks(stored, segments.claim(stored.place));
        }
        image.marks.into_iter().for_each(|mark| block.replay_mark(mark));
        if live < image.len {
            block.stored_weight = image.place.len;
        }
        block
    }

    pub fn has_been_through_a_crash(&self) -> bool {
        self.all_redelivered
    }

    /// After a crash nothing says what was delivered, so everything may have been.
    pub fn assume_delivered(&mut self) {
        self.all_redelivered = true;
    }
}
