//! A queue's reads and writes of segments. All of it blocks, and none of it happens under the queue's lock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;

use super::block::{Block, Contents};
use super::state::{Chosen, Prepared};
use super::{Guard, Queue};
use crate::clock::Micros;
use crate::store::{
    BlockId, Extent, Loaded, Message, Part, Place, QueueImage, ReadError, Records, Run, SegmentId, Slot,
};

/// Messages of one block, readable outside the queue's lock.
#[derive(Clone)]
pub struct Opened {
    pub records: Arc<Records>,
    /// The index in the block of each of the records, if they are not all of it.
    indexes: Option<Vec<u16>>,
    damaged: Vec<usize>,
}

impl Opened {
    /// A message that was asked for, and its deadline.
    #[inline]
    pub fn get(&self, index: usize) -> (Message<'_>, Micros) {
        let at =
            self.indexes.as_ref().map_or(index, |indexes| indexes.partition_point(|other| usize::from(*other) < index));
        (self.records.get(at), self.records.entries()[at].deadline)
    }

    /// Those of `run` that may be looked at.
    pub fn intact(&self, run: Run) -> Run {
        let damaged = self.damaged.iter().map(|index| Run::single(run.block, *index));
        damaged.filter(|bad| bad.word == run.word).fold(run, |run, bad| run.with_mask(run.mask & !bad.mask))
    }
}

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
    /// Reads a block, or just its `slots`, which ascend. What is damaged is settled; `None` means that all of it was.
    pub fn open(
        self: &Arc<Self>,
        id: BlockId,
        contents: &Contents,
        slots: Option<&[Slot]>,
    ) -> io::Result<Option<Opened>> {
        let segments = &self.services.store.segments;
        let loaded = match (contents, slots) {
            (Contents::Resident(records), _) => {
                return Ok(Some(Opened { records: records.clone(), indexes: None, damaged: Vec::new() }));
            }
            (Contents::Stored(extent), Some(slots)) => segments.read(extent, slots),
            (Contents::Stored(extent), None) => segments
                .read_directory(extent)
                .and_then(|directory| segments.read(extent, &Vec::from_iter(directory.slots()))),
        };
        Ok(self.unless_damaged(id, loaded)?.map(|Loaded { records, damaged }| {
            if !damaged.is_empty() {
                self.lock().discard_damaged(id, slots.is_none().then_some(&records), &damaged);
            }
            let indexes = slots.map(|slots| slots.iter().map(|slot| slot.index).collect());
            Opened { records: Arc::new(records), indexes, damaged }
        }))
    }

    fn unless_damaged<T>(self: &Arc<Self>, id: BlockId, read: Result<T, ReadError>) -> io::Result<Option<T>> {
        match read {
            Ok(read) => Ok(Some(read)),
            Err(ReadError::Io(error)) => Err(error),
            Err(ReadError::Damaged) => {
                self.lock().drop_blocks(id, id);
                Ok(None)
            }
        }
    }

    /// Reads the blocks that deliveries are waiting for. Returns false if it had to stop for want of memory.
    pub fn load_wanted(self: &Arc<Self>) -> io::Result<bool> {
        // Bounded, so that the queue's deadlines and other queues get their turn.
        for _ in 0..4 {
            let Some((id, extent)) = self.lock().next_wanted() else { break };
            if !self.services.memory.allows_reading() {
                return Ok(false);
            }
            if let Some(opened) = self.open(id, &Contents::Stored(extent), None)? {
                let mut state = self.lock();
                state.backlog().edit(id, |block| block.load(opened.records));
                state.next_wanted();
            }
        }
        Ok(true)
    }

    /// Sweeps the blocks that are due.
    pub fn sweep_due(self: &Arc<Self>) -> io::Result<()> {
        let (horizon, due) = self.lock().due_blocks();
        if !due.is_empty() {
            let blocks = self.read_directories(due)?;
            self.lock().sweep(horizon, blocks);
        }
        Ok(())
    }

    /// Has the disk start on the messages whose deadlines are near.
    pub fn fetch_near(self: &Arc<Self>) -> io::Result<()> {
        let (horizon, near) = self.lock().near_blocks();
        if !near.is_empty() {
            let blocks = self.read_directories(near)?;
            let planned = self.lock().plan_fetches(horizon, blocks);
            planned.iter().for_each(|(extent, part)| self.services.store.segments.will_read(extent, part));
        }
        Ok(())
    }

    fn read_directories(self: &Arc<Self>, blocks: Chosen) -> io::Result<Prepared> {
        let segments = &self.services.store.segments;
        blocks.iter().flat_map(|(_, extent)| extent).for_each(|extent| segments.will_read(extent, &Part::Directory));
        let read = |extent: Extent| Ok((extent.place(), segments.read_directory(&extent)?));
        blocks
            .into_iter()
            .map(|(id, extent)| Ok((id, self.unless_damaged(id, extent.map(read).transpose())?.flatten())))
            .collect()
    }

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

    /// Tells `visit` of each of the queue's extents, and about how many of its bytes are still needed.
    pub fn survey(self: &Arc<Self>, mut visit: impl FnMut(&Extent, u64)) {
        for (_, block) in self.lock().backlog().range(..) {
            block.extent().into_iter().for_each(|extent| visit(extent, block.needed_on_disk()));
        }
    }

    /// Rewrites the live messages that it has in `segments`. The extents that they leave go to `vacated`, which must
    /// keep them until a checkpoint no longer names them.
    pub fn relocate(self: &Arc<Self>, segments: &HashSet<SegmentId>, vacated: &mut Vec<Extent>) -> io::Result<()> {
        let is_there = |block: &Block| block.extent().is_some_and(|extent| segments.contains(&extent.place().segment));
        let ids: Vec<_> =
            self.lock().backlog().range(..).filter(|(_, block)| is_there(block)).map(|(id, _)| id).collect();
        for id in ids {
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
