//! Puts groups of records on disk: one write and one sync for each group.

use std::io;
use std::sync::Arc;

use super::files::{Files, name};
use super::format::{FIRST_RECORD_OFFSET, Generation};
use super::page_buffer::{PageBuffer, STAGE_LEN};
use crate::store::disk::{File, PAGE};
use crate::store::position::Position;
use crate::store::volume::{FORMAT_VERSION, is_out_of_space};

/// The file in which the last run stopped writing.
pub struct Interrupted {
    pub number: u64,
    pub generation: Generation,
    /// What its last, unfinished page holds.
    pub last_page: Vec<u8>,
    pub size: u64,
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
    interrupted: Option<Interrupted>,
    /// A file whose header may or may not have been written, and which must therefore be the next one used.
    claimed: Option<u64>,
    stage: PageBuffer,
}

impl Writer {
    pub fn new(next_generation: u64, interrupted: Option<Interrupted>) -> Self {
        Self { next_generation, interrupted, ..Self::default() }
    }

    /// Stores `records`, which start at `position`, and returns the position after them. After a failure it must be
    /// called with the same ones again.
    pub fn store(&mut self, files: &Files, records: &mut [u8], position: Position) -> io::Result<Position> {
        let end = position + records.len() as u64;
        if files.is_short_of_room() {
            self.resume(files, position)?;
        }
        self.interrupted = None;
        let is_full = |file: &Current| file.generation.start < position && file.generation.offset_of(end) > files.size;
        if self.current.as_ref().is_none_or(is_full) {
            match self.begin_generation(files, position) {
                Ok(next) => self.current = Some(next),
                // A full disk may have no room for another file, and still a few pages for the acks that free it.
                Err(error) if is_out_of_space(&error) && self.current.is_some() && self.claimed.is_none() => {}
                Err(error) => return Err(error),
            }
        }
        let current = self.current.as_mut().expect("there is one now");
        current.generation.stamp(records, position);

        let growth = current.generation.offset_of(end).saturating_sub(files.size);
        let last_page = files.volume.spend_or_make_room(growth, || {
            let mut offset = current.generation.offset_of(position) - current.last_page.len() as u64;
            let (mut repeated, mut rest) = (&current.last_page[..], &records[..]);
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
        Ok(end)
    }

    /// Goes on in the interrupted file, after wiping what follows its last record. That is slower than taking a spare,
    /// but if every start took one, a few crashes on a full disk would leave none for the acks that free it.
    fn resume(&mut self, files: &Files, position: Position) -> io::Result<()> {
        let Some(Interrupted { number, generation, last_page, size }) = &self.interrupted else { return Ok(()) };
        let name = name(*number);
        let file = files.volume.open_unbuffered(&name)?;
        let offset = generation.offset_of(position) - last_page.len() as u64;
        files.volume.spend_or_make_room(0, || {
            // If the last run failed to sync the header, the kernel may show one that it no longer means to write.
            let header = self.stage.pages(FIRST_RECORD_OFFSET as usize)?;
            header.copy_from_slice(&generation.encode());
            file.write_at(&[header], 0)?;
            let page = self.stage.pages(PAGE)?;
            page.fill(0);
            page[..last_page.len()].copy_from_slice(last_page);
            file.write_at(&[page], offset)?;
            PageBuffer::zero(&*file, offset + PAGE as u64..size.next_multiple_of(PAGE as u64))
        })?;
        files.volume.sync(&name, &*file)?;
        self.current = Some(Current { name, file, generation: *generation, last_page: last_page.clone() });
        Ok(())
    }

    /// Starts the next file now, so that the one before can be freed though nothing more is written.
    pub fn change_file(&mut self, files: &Files, position: Position) -> io::Result<()> {
        (self.current, self.interrupted) = (None, None);
        self.current = Some(self.begin_generation(files, position)?);
        Ok(())
    }

    fn begin_generation(&mut self, files: &Files, start: Position) -> io::Result<Current> {
        let number = self.claimed.map_or_else(|| files.take(), Ok)?;
        self.claimed = Some(number);
        let generation =
            Generation { version: FORMAT_VERSION, number: self.next_generation, start, salt: fastrand::u64(..) };
        self.next_generation += 1;
        let name = name(number);
        let file = files.volume.open_unbuffered(&name)?;
        let header = self.stage.pages(FIRST_RECORD_OFFSET as usize)?;
        header.copy_from_slice(&generation.encode());
        files.volume.spend_or_make_room(0, || file.write_at(&[header], 0))?;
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
