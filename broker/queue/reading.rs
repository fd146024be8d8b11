//! A queue's reads of segments. They block, and never happen under the queue's lock.

use std::io;
use std::sync::Arc;

use super::Queue;
use super::block::{Contents, ReadMarks};
use super::state::{Chosen, Prepared};
use crate::clock::Micros;
use crate::store::{BlockId, Extent, Loaded, Message, Part, ReadError, Records, Run, Slot};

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
            let Some((id, extent, marks)) = self.lock().next_wanted() else { break };
            if !self.services.memory.allows_reading() {
                return Ok(false);
            }
            if let Some(opened) = self.open(id, &Contents::Stored(extent), None)? {
                let marks = self.read_marks(marks)?;
                let mut state = self.lock();
                state.backlog().edit(id, |block| block.load(opened.records, marks));
                state.next_wanted();
            }
        }
        Ok(true)
    }

    /// Sweeps the blocks that are due.
    pub fn sweep_due(self: &Arc<Self>) -> io::Result<()> {
        let (horizon, due) = self.lock().due_blocks();
        if !due.is_empty() {
            let blocks = self.prepare(due)?;
            self.lock().sweep(horizon, blocks);
        }
        Ok(())
    }

    /// Has the disk start on the messages whose deadlines are near.
    pub fn fetch_near(self: &Arc<Self>) -> io::Result<()> {
        let (horizon, near) = self.lock().near_blocks();
        if !near.is_empty() {
            let blocks = self.prepare(near)?;
            let planned = self.lock().plan_fetches(horizon, blocks);
            planned.iter().for_each(|(extent, part)| self.services.store.segments.will_read(extent, part));
        }
        Ok(())
    }

    fn prepare(self: &Arc<Self>, blocks: Vec<Chosen>) -> io::Result<Vec<Prepared>> {
        let segments = &self.services.store.segments;
        let extents = blocks.iter().flat_map(|block| block.directory.iter().chain(&block.marks));
        extents.for_each(|extent| segments.will_read(extent, &Part::Directory));
        let read = |extent: Extent| Ok((extent.place(), segments.read_directory(&extent)?));
        let prepare = |Chosen { id, directory, marks }| {
            let directory = self.unless_damaged(id, directory.map(read).transpose())?.flatten();
            Ok(Prepared { id, directory, marks: self.read_marks(marks)? })
        };
        blocks.into_iter().map(prepare).collect()
    }

    fn read_marks(&self, extent: Option<Extent>) -> io::Result<Option<ReadMarks>> {
        extent.map(|extent| Ok((extent.place(), self.services.store.segments.read_marks(&extent)?))).transpose()
    }
}
