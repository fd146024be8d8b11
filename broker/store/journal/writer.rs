//! Puts groups of records on disk: one write and one sync for each group.

use std::io;
use std::sync::Arc;

use memmap2::{Advice, MmapMut};

use super::Position;
use super::files::{Files, name};
use super::format::{FIRST_RECORD_OFFSET, Generation};
use crate::store::disk::{File, PAGE};

/// The most that is staged for one write.
const STAGE_LEN: usize = 2 << 20;

/// Below this a write is not worth the memory of a huge page.
const HUGE_FROM: usize = 64 << 10;

/// Memory aligned as unbuffered writes need it.
#[derive(Default)]
pub struct PageBuffer(Option<MmapMut>);

impl PageBuffer {
    /// `len` bytes that start on a page boundary, at most [`STAGE_LEN`]. They are zero unless written before.
    pub fn pages(&mut self, len: usize) -> io::Result<&mut [u8]> {
        let pages = match self.0.take().filter(|pages| pages.len() >= len) {
            Some(pages) => pages,
            None if len <= HUGE_FROM => MmapMut::map_anon(HUGE_FROM)?,
            None => {
                // Contiguous memory reaches the device as one piece, which can halve the time of a large write.
                let pages = MmapMut::map_anon(STAGE_LEN)?;
                _ = pages.advise(Advice::HugePage);
                pages
            }
        };
        Ok(&mut self.0.insert(pages)[..len])
    }
}

/// Proof that all before a position is on disk. Only the writer makes one.
pub struct Synced(Position);

impl Synced {
    pub fn through(&self) -> Position {
        self.0
    }
}

struct Current {
    name: String,
    file: Arc<dyn File>,
    generation: Generation,
    /// What the last, unfinished page holds. Writes are of whole pages, so the next one repeats it.
    last_page: Vec<u8>,
}

#[derive(Default)]
pub struct Writer {
    next_generation: u64,
    /// Absent after a start: a file that a crash interrupted may hold anything after its last record.
    current: Option<Current>,
    /// A file whose header may or may not have been written, and which must therefore be the next one used.
    claimed: Option<u64>,
    stage: PageBuffer,
}

impl Writer {
    pub fn new(next_generation: u64) -> Self {
        Self { next_generation, ..Self::default() }
    }

    /// Stores `records`, which start at `position`. After a failure it must be called with the same ones again.
    pub fn store(&mut self, files: &Files, records: &mut [u8], position: Position) -> io::Result<Synced> {
        let end = position + records.len() as u64;
        self.current.take_if(|file| file.generation.start < position && file.generation.offset_of(end) > files.size);
        let current = match self.current.take() {
            Some(current) => current,
            None => self.begin_generation(files, position)?,
        };
        let current = self.current.insert(current);
        current.generation.stamp(records, position);

        let growth = current.generation.offset_of(end).saturating_sub(files.size);
        let mut offset = current.generation.offset_of(position) - current.last_page.len() as u64;
        let (mut repeated, mut rest) = (&current.last_page[..], &records[..]);
        let last_page = files.volume.spend(growth, || {
            loop {
                let (fresh, later) = rest.split_at(rest.len().min(STAGE_LEN - repeated.len()));
                let len = repeated.len() + fresh.len();
                let pages = self.stage.pages(len.next_multiple_of(PAGE))?;
                pages[..repeated.len()].copy_from_slice(repeated);
                pages[repeated.len()..len].copy_from_slice(fresh);
                pages[len..].fill(0);
                current.file.write_at(&[pages], offset)?;
                if later.is_empty() {
                    return Ok(pages[len - len % PAGE..len].to_vec());
                }
                (offset, repeated, rest) = (offset + len as u64, &[], later);
            }
        })?;
        files.volume.sync(&current.name, &*current.file)?;
        current.last_page = last_page;
        Ok(Synced(end))
    }

    fn begin_generation(&mut self, files: &Files, start: Position) -> io::Result<Current> {
        let number = self.claimed.map_or_else(|| files.take(), Ok)?;
        self.claimed = Some(number);
        let generation = Generation { number: self.next_generation, start, salt: fastrand::u64(..) };
        self.next_generation += 1;
        let name = name(number);
        let file = files.volume.open_unbuffered(&name)?;
        let header = self.stage.pages(FIRST_RECORD_OFFSET as usize)?;
        header.copy_from_slice(&generation.encode());
        files.volume.spend(0, || file.write_at(&[header], 0))?;
        files.volume.sync(&name, &*file)?;
        files.inventory.lock().in_use.push_back((number, start));
        self.claimed = None;
        Ok(Current { name, file, generation, last_page: Vec::new() })
    }

    pub fn has_written(&self) -> bool {
        self.current.is_some()
    }

    pub fn release_memory(&mut self) {
        self.stage = PageBuffer::default();
    }
}
