//! A queue's writes to segments: paging, its part of a checkpoint, and compaction. They block, and never happen under
//! the queue's lock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;

use super::block::Block;
use super::{Guard, Queue};
use crate::store::{BlockId, Extent, Place, QueueImage, Records, SegmentId};

/// A closed block on its way to a segment.
struct Unsaved {
    records: Arc<Records>,
    live: Vec<u64>,
    live_count: usize,
    durable: bool,
}

impl Unsaved {
    fn of(block: &Block, records: Arc<Records>) -> Self {
        let live = (0..block.word_count()).map(|word| block.word(word).live).collect();
        Self { records, live, live_count: block.live.into(), durable: block.durable > 0 }
    }
}

impl Guard<'_> {
    /// The block, if it is only in memory. It is closed, and `closed` counts it if it was open.
    fn unsaved(&mut self, id: BlockId, closed: &mut usize) -> Option<Unsaved> {
        *closed += usize::from(self.close_block(id));
        let block = self.backlog().get(id).filter(|block| block.extent().is_none())?;
        Some(Unsaved::of(block, block.records()?.clone()))
    }
}

impl Queue {
    /// Takes out of memory what the queue should not keep there. Returns false if the disk alarm stopped that.
    pub fn page_out(self: &Arc<Self>) -> io::Result<bool> {
        let chosen = {
            let mut state = self.lock();
            if !state.needs_paging() {
                return Ok(true);
            }
            state.choose_evictions()
        };
        let mut complete = true;
        for id in chosen {
            if self.services.store.volume.is_low() {
                complete = false;
            } else if let Some(unsaved) = { self.lock().unsaved(id, &mut 0) } {
                self.save(id, &unsaved)?;
            }
            let evicted = self.lock().evict(id);
            self.services.memory.paged_out.fetch_add(evicted.map_or(0, |records| records.size() as u64), Relaxed);
        }
        Ok(complete)
    }

    fn write(&self, block: &Unsaved) -> io::Result<Extent> {
        let segments = &self.services.store.segments;
        if block.live_count == block.records.len() {
            return segments.write(&block.records, block.durable);
        }
        segments.write(&block.records.retaining(|index| block.live[index / 64] >> (index % 64) & 1 == 1), block.durable)
    }

    /// Writes a block, and returns where it now is: paging and a checkpoint may both do so, and the first counts.
    fn save(self: &Arc<Self>, id: BlockId, unsaved: &Unsaved) -> io::Result<Place> {
        let written = self.write(unsaved)?;
        let adopt = |block: &mut Block| {
            let extent = block.extent().cloned().unwrap_or_else(|| written.clone());
            block.set_extent(extent.clone());
            extent.place()
        };
        Ok(self.lock().backlog().edit(id, adopt).unwrap_or(written.place()))
    }

    /// The queue's part of a checkpoint, after writing the blocks that were only in memory.
    /// `closed` counts those that were still being filled.
    pub fn checkpoint(self: &Arc<Self>, closed: &mut usize) -> io::Result<QueueImage> {
        let mut state = self.lock();
        let mut image = state.image(self.services.store.journal.end());
        let placeless = image.blocks.iter_mut().filter(|block| block.place == Place::default());
        let unsaved: Vec<_> = placeless.filter_map(|block| Some((state.unsaved(block.id, closed)?, block))).collect();
        drop(state);
        for (unsaved, block) in unsaved {
            block.place = self.save(block.id, &unsaved)?;
        }
        Ok(image)
    }

    /// Writes the marks of a queue that has many. The extents that they leave go to `vacated`, as for
    /// [`Queue::relocate`].
    pub fn store_marks(self: &Arc<Self>, vacated: &mut Vec<Extent>) -> io::Result<()> {
        let store = &self.services.store;
        if self.stats().unsaved_marks <= store.sizes.marks || store.volume.is_low() {
            return Ok(());
        }
        // A few take less memory than the means of finding them on disk.
        let is_worth_it =
            |block: &Block| block.can_store_marks() && block.unsaved_marks().len() as u64 > store.sizes.marks / 512;
        for id in self.blocks_where(is_worth_it) {
            let Some(marks) = self.lock().backlog().get(id).map(|block| block.marks().to_vec()) else { continue };
            let extent = store.segments.write_marks(&marks, self.is_stored())?;
            let left = self.lock().backlog().edit(id, |block| block.adopt_marks(&marks, extent)).flatten();
            vacated.extend(left.filter(|_| self.is_stored()));
        }
        Ok(())
    }

    fn blocks_where(self: &Arc<Self>, wanted: impl Fn(&Block) -> bool) -> Vec<BlockId> {
        self.lock().backlog().range(..).filter(|(_, block)| wanted(block)).map(|(id, _)| id).collect()
    }

    /// Tells `visit` of each of the queue's extents, and about how many of its bytes are still needed.
    pub fn survey(self: &Arc<Self>, mut visit: impl FnMut(&Extent, u64)) {
        for (_, block) in self.lock().backlog().range(..) {
            block.extent().into_iter().for_each(|extent| visit(extent, block.needed_on_disk()));
            block.stored_marks().into_iter().for_each(|extent| visit(extent, extent.place().len.into()));
        }
    }

    /// Rewrites the live messages and the marks that it has in `segments`. The extents that they leave go to `vacated`,
    /// which must keep them until a checkpoint no longer names them.
    pub fn relocate(self: &Arc<Self>, segments: &HashSet<SegmentId>, vacated: &mut Vec<Extent>) -> io::Result<()> {
        let is_there =
            |extent: Option<&Extent>| extent.is_some_and(|extent| segments.contains(&extent.place().segment));
        for id in self.blocks_where(|block| is_there(block.stored_marks())) {
            let Some(old) = self.lock().backlog().get(id).and_then(Block::stored_marks).cloned() else { continue };
            let files = &self.services.store.segments;
            let new = files.write_marks(&files.read_marks(&old)?, self.is_stored())?;
            vacated.extend(self.lock().backlog().edit(id, |block| block.move_marks(new)).flatten());
        }
        for id in self.blocks_where(|block| is_there(block.extent())) {
            let Some(contents) = self.lock().backlog().get(id).map(Block::contents) else { continue };
            let Some(opened) = self.open(id, &contents, None)? else { continue };
            let Some(unsaved) = self.lock().backlog().get(id).map(|block| Unsaved::of(block, opened.records)) else {
                continue;
            };
            let extent = self.write(&unsaved)?;
            vacated.extend(self.lock().backlog().edit(id, |block| block.relocate(extent, &unsaved.records)).flatten());
        }
        Ok(())
    }
}
