//! A queue's blocks and index pages, in the order of delivery.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::ops::{RangeBounds, RangeInclusive};

use super::block::check::ensure;
use super::block::{Block, Unsaved};
use super::index_page::{IndexPage, PageDraft};
use super::keys::Keys;
use super::totals::{Indexes, Share, Totals};
use crate::clock::{Micros, NEVER};
use crate::store::{BlockId, ImagePart, Span, priority_of};

/// The blocks nearest the head stay out of index pages, as they are about to be needed.
const NEAR_HEAD: usize = 8;

/// What has left a backlog. It is freed once the journal has heard why, and outside the queue's lock.
#[derive(Default)]
pub struct Discarded {
    blocks: Vec<Block>,
    pages: Vec<IndexPage>,
    pub(super) keys: Option<Box<Keys>>,
    pub spans: Vec<Span>,
}

#[derive(Default)]
pub struct Backlog {
    blocks: BTreeMap<BlockId, Block>,
    /// By their first blocks. No block lies within a page's range.
    pages: BTreeMap<BlockId, IndexPage>,
    indexes: Indexes,
    /// The blocks and pages that the checkpoints on disk have, and that are gone.
    removed: Vec<BlockId>,
    /// Whether the next checkpoint has anything to hear.
    has_changed: bool,
    pub discarded: Discarded,
}

impl Backlog {
    #[inline]
    pub fn totals(&self) -> &Totals {
        &self.indexes.totals
    }

    /// `None` also for a block that is in an index page.
    #[inline]
    pub fn get(&self, id: BlockId) -> Option<&Block> {
        self.blocks.get(&id)
    }

    pub fn blocks(&self, ids: impl RangeBounds<BlockId>) -> impl Iterator<Item = (BlockId, &Block)> {
        self.blocks.range(ids).map(|(id, block)| (*id, block))
    }

    /// The index page that has this block, if the block still exists.
    #[inline]
    pub fn page_of(&self, id: BlockId) -> Option<&IndexPage> {
        self.pages.range(..=id).next_back().map(|(_, page)| page).filter(|page| id <= page.last)
    }

    pub fn pages(&self) -> impl ExactSizeIterator<Item = &IndexPage> {
        self.pages.values()
    }

    /// The blocks and pages that have ready messages, in the order of delivery, starting at `from`.
    #[inline]
    pub fn with_ready(&self, from: BlockId) -> impl Iterator<Item = BlockId> {
        self.indexes.with_ready.range(from..).copied()
    }

    #[inline]
    pub fn first_ready(&self) -> Option<BlockId> {
        self.indexes.with_ready.first().copied()
    }

    pub fn resident(&self) -> impl DoubleEndedIterator<Item = BlockId> {
        self.indexes.resident.iter().copied()
    }

    /// The blocks and pages that have a deadline, soonest first.
    pub fn by_due(&self) -> impl Iterator<Item = (Micros, BlockId)> {
        self.indexes.by_due.iter().copied()
    }

    /// Those on disk, by their earliest deadline that has not been prepared for.
    #[inline]
    pub fn to_fetch(&self) -> impl Iterator<Item = (Micros, BlockId)> {
        self.indexes.to_fetch.iter().copied()
    }

    #[inline]
    pub fn next_due(&self) -> Micros {
        self.indexes.by_due.first().map_or(NEVER, |(due, _)| *due)
    }

    /// Keeps the totals and indexes in step with a change to one block. The block ends with its last live message.
    #[inline]
    pub fn edit<T>(&mut self, id: BlockId, change: impl FnOnce(&mut Block) -> T) -> Option<T> {
        self.edit_block(id, false, change)
    }

    #[inline]
    pub(super) fn edit_or_start<T>(&mut self, id: BlockId, change: impl FnOnce(&mut Block) -> T) -> Option<T> {
        self.edit_block(id, true, change)
    }

    #[inline(always)]
    fn edit_block<T>(&mut self, id: BlockId, may_start: bool, change: impl FnOnce(&mut Block) -> T) -> Option<T> {
        let block = if may_start { self.blocks.entry(id).or_default() } else { self.blocks.get_mut(&id)? };
        let before = Share::of_block(block);
        let outcome = change(block);
        block.tidy();
        self.has_changed |= block.imaging.has_changed;
        self.indexes.update(id, &before, &Share::of_block(block));
        if block.counts().live == 0 {
            let block = self.blocks.remove(&id)?;
            self.note_removed(id, block.imaging.is_in_checkpoint);
            self.discarded.blocks.push(block);
        }
        Some(outcome)
    }

    /// For notes on a block that no total or index depends on, such as which taken messages have been delivered.
    #[inline]
    pub fn annotate(&mut self, id: BlockId) -> Option<&mut Block> {
        self.blocks.get_mut(&id)
    }

    pub(super) fn insert(&mut self, id: BlockId, block: Block) {
        if block.counts().live > 0 {
            self.indexes.update(id, &Share::none(), &Share::of_block(&block));
            self.blocks.insert(id, block);
            self.has_changed = true;
        }
    }

    pub(super) fn insert_page(&mut self, mut page: IndexPage) {
        self.indexes.update(page.first, &Share::none(), &Share::of_page(&page));
        (page.imaging.has_changed, self.has_changed) = (true, true);
        self.pages.insert(page.first, page);
    }

    fn note_removed(&mut self, id: BlockId, is_in_checkpoint: bool) {
        if is_in_checkpoint {
            self.removed.push(id);
            self.has_changed = true;
        }
    }

    /// Removes the blocks with these ids, and the pages that start with one of them.
    pub(super) fn remove(&mut self, ids: RangeInclusive<BlockId>) {
        for (id, block) in self.blocks.extract_if(ids.clone(), |_, _| true).collect::<Vec<_>>() {
            self.indexes.update(id, &Share::of_block(&block), &Share::none());
            self.note_removed(id, block.imaging.is_in_checkpoint);
            self.discarded.blocks.push(block);
        }
        for (id, page) in self.pages.extract_if(ids, |_, _| true).collect::<Vec<_>>() {
            self.indexes.update(id, &Share::of_page(&page), &Share::none());
            self.note_removed(id, page.imaging.is_in_checkpoint);
            self.discarded.pages.push(page);
        }
    }

    /// Drafts index pages for stretches of idle blocks that take `least_bytes` of memory. A block stays out if it is
    /// due before `busy_until`, or has been read since the last call.
    pub fn draft_pages(&mut self, least_bytes: u64, busy_until: Micros) -> Vec<PageDraft> {
        let near_head: Vec<_> = self.with_ready(0).take(NEAR_HEAD).collect();
        let (mut drafts, mut stretch, mut bytes, mut spared) = (Vec::new(), Vec::new(), 0, Vec::new());
        let mut blocks = self.blocks(..).peekable();
        while let Some((id, block)) = blocks.next() {
            // The last block of a priority may still be open.
            let next = blocks.peek().map(|(next, _)| *next).filter(|next| priority_of(*next) == priority_of(id));
            let is_idle = next.is_some() && block.is_idle() && block.due() >= busy_until && !near_head.contains(&id);
            if is_idle && block.just_loaded {
                spared.push(id);
            }
            let joins = is_idle && !block.just_loaded;
            if joins {
                stretch.push((id, block));
                bytes += block.footprint();
            }
            let has_page_in = |ids: (Bound<BlockId>, Bound<BlockId>)| self.pages.range(ids).next().is_some();
            let meets_page = next.is_some_and(|next| has_page_in((Excluded(id), Excluded(next))));
            // A stretch between two pages can never grow, so it gets a page however short it is.
            let is_enclosed = || {
                let before = self.blocks.range(..stretch[0].0).next_back().map_or(Unbounded, |(id, _)| Excluded(*id));
                meets_page && has_page_in((before, Excluded(stretch[0].0)))
            };
            if joins && (bytes >= least_bytes || is_enclosed()) {
                drafts.push(PageDraft::new(&stretch));
            }
            if bytes >= least_bytes || !joins || meets_page {
                stretch.clear();
                bytes = 0;
            }
        }
        drop(blocks);
        for id in spared {
            self.blocks.entry(id).and_modify(|block| block.just_loaded = false);
        }
        drafts
    }

    /// Puts a page in the place of its blocks, unless any of them has been touched since the draft.
    pub fn replace_with_page(&mut self, draft: &PageDraft, page: IndexPage) {
        let now = self.blocks(page.first..=page.last).map(|(id, block)| block.is_idle().then(|| block.image(id, 0)));
        if now.eq(draft.images.iter().cloned().map(Some)) {
            self.remove(page.first..=page.last);
            self.insert_page(page);
        }
    }

    /// Puts a page's blocks in its place. Returns false if somebody else has done so, or it is gone.
    pub fn replace_with_blocks(&mut self, page: &IndexPage, blocks: Vec<(BlockId, Block)>) -> bool {
        let is_current = self.pages.get(&page.first).is_some_and(|current| current.extent == page.extent);
        if is_current {
            self.remove(page.first..=page.first);
            for (id, mut block) in blocks {
                block.just_loaded = true;
                self.insert(id, block);
            }
        }
        is_current
    }

    pub fn put_page_aside(&mut self, first: BlockId) {
        if let Some(page) = self.pages.get_mut(&first) {
            let before = Share::of_page(page);
            page.is_unreadable = true;
            self.indexes.update(first, &before, &Share::of_page(page));
        }
    }

    pub(super) fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// What a checkpoint needs to hear, each part with the messages that must first be written for it.
    pub(super) fn image(&mut self, is_full: bool) -> Vec<(ImagePart, Vec<Unsaved>)> {
        let mut parts = Vec::new();
        for (&id, block) in self.blocks.iter_mut().filter(|(_, block)| is_full || block.imaging.has_changed) {
            if block.counts().durable > 0 {
                let mut unsaved = block.unsaved();
                unsaved.truncate(unsaved.iter().rposition(|part| part.is_durable).map_or(0, |last| last + 1));
                parts.push((ImagePart::Block(block.checkpoint_image(id, is_full)), unsaved));
            } else if std::mem::take(&mut block.imaging).is_in_checkpoint {
                self.removed.push(id);
            }
        }
        for page in
            self.pages.values_mut().filter(|page| page.durable.live > 0 && (is_full || page.imaging.has_changed))
        {
            (page.imaging.is_in_checkpoint, page.imaging.has_changed) = (true, false);
            parts.push((ImagePart::IndexPage(page.image()), Vec::new()));
        }
        self.has_changed = false;
        let removed = std::mem::take(&mut self.removed).into_iter().filter(|_| !is_full);
        removed.map(|id| (ImagePart::Removed(id), Vec::new())).chain(parts).collect()
    }

    pub(super) fn assume_delivered(&mut self) {
        self.blocks.values_mut().for_each(Block::assume_delivered);
    }

    /// The ids of all blocks that may exist, ascending.
    pub(super) fn id_ranges(&self) -> Vec<RangeInclusive<BlockId>> {
        let pages = self.pages.values().map(|page| page.first..=page.last);
        let mut ranges: Vec<_> = self.blocks.keys().map(|id| *id..=*id).chain(pages).collect();
        ranges.sort_by_key(|range| *range.start());
        ranges
    }

    /// Returns what is wrong, if any block disagrees with itself or with the totals and indexes.
    pub(super) fn check(&self) -> Result<(), String> {
        let mut expected = Indexes::default();
        for (id, block) in self.blocks(..) {
            block.check().map_err(|problem| format!("block {id:x}: {problem}"))?;
            ensure!(block.counts().live > 0 && self.page_of(id).is_none(), "block {id:x} is empty, or within a page");
            expected.update(id, &Share::none(), &Share::of_block(block));
        }
        self.pages.values().for_each(|page| expected.update(page.first, &Share::none(), &Share::of_page(page)));
        ensure!(expected == self.indexes, "{:?} should be {expected:?}", self.indexes);
        Ok(())
    }
}
