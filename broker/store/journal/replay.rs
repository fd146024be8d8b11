//! Reads the journal back after a stop or a crash.
//!
//! | Where a record is missing or fails its checksum | What it is | What is done |
//! | --- | --- | --- |
//! | Before the start of the next generation | Damage | Reported; replay goes on at the next whole record |
//! | Before a position that the checkpoint or a later record says was synced | Damage | The same |
//! | Anywhere else | A torn tail, never confirmed | Cut, with all that follows |

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Position;
use super::files::{Files, PREFIX, name};
use super::format::{Generation, MAGIC, RECORD_ALIGNMENT, RECORD_HEADER_LEN, Record};
use crate::store::OpenError;
use crate::store::disk::{File, PAGE};
use crate::store::volume::{newer_format, number_in};

const READ_LEN: usize = 512 << 10;
const LOST: &str = "the changes recorded there are lost";

pub struct Replayed {
    pub end: Position,
    pub next_generation: u64,
}

/// Calls `apply` with the position and payload of each record, and takes stock of the files.
/// `known` is the checkpoint's word: replay begins at its start, and the journal was synced up to its end.
pub fn replay(
    files: &Files,
    names: &[String],
    known: Option<Range<Position>>,
    mut apply: impl FnMut(Position, &[u8]),
) -> Result<Replayed, OpenError> {
    let readers = survey(files, names)?;
    if known.is_none() && readers.first().is_some_and(|first| first.generation.start > 0) {
        return Err(OpenError::CheckpointLost);
    }
    let Range { start: mut end, end: synced } = known.unwrap_or_default();
    let next_generation = readers.last().map_or(0, |last| last.generation.number + 1);
    let mut readers = readers.into_iter().peekable();
    while let Some(mut reader) = readers.next() {
        let next_start = readers.peek().map(|next| next.generation.start);
        if next_start.is_some_and(|next_start| next_start <= end) {
            files.inventory.lock().spare.push(reader.number);
            continue;
        }
        if reader.generation.start > end {
            reader.set_aside(files, reader.generation.start, "the file before it is missing, with the changes in it");
        }
        end = reader.replay(files, end.max(reader.generation.start), next_start, synced, &mut apply)?;
        if reader.damaged {
            // Its second name shares its bytes, so it must never be written again.
            files.inventory.lock().damaged.push(reader.number);
        }
        files.inventory.lock().in_use.push_back((reader.number, reader.generation.start));
    }
    Ok(Replayed { end: end.max(synced), next_generation })
}

/// The files that have been used, oldest generation first.
fn survey(files: &Files, names: &[String]) -> Result<Vec<Reader>, OpenError> {
    let mut readers = Vec::new();
    let mut inventory = files.inventory.lock();
    for number in names.iter().filter_map(|name| number_in(name, PREFIX)) {
        inventory.next_number = inventory.next_number.max(number + 1);
        let name = name(number);
        let file = files.volume.open(&name)?;
        let size = file.size()?;
        let mut page = [0; PAGE];
        file.read_at(&mut page[..PAGE.min(size as usize)], 0)?;
        if let Some(generation) = Generation::decode(&page) {
            readers.push(Reader {
                number,
                file,
                size,
                generation,
                window: Vec::new(),
                window_offset: 0,
                damaged: false,
            });
        } else if let Some(error) = newer_format(&name, MAGIC, &page) {
            return Err(error);
        } else if page == [0; PAGE] && size >= files.size {
            inventory.spare.push(number);
        } else {
            if page != [0; PAGE] {
                files.volume.set_aside(&name, &format!("{name}-{:08x}", crc32fast::hash(&page)), 0, LOST);
            }
            files.volume.remove(&name)?;
        }
    }
    readers.sort_by_key(|reader| reader.generation.number);
    Ok(readers)
}

struct Reader {
    number: u64,
    file: Arc<dyn File>,
    size: u64,
    generation: Generation,
    window: Vec<u8>,
    window_offset: u64,
    damaged: bool,
}

impl Reader {
    /// Returns the position at which this file's records end.
    fn replay(
        &mut self,
        files: &Files,
        mut position: Position,
        next_start: Option<Position>,
        synced: Position,
        apply: &mut impl FnMut(Position, &[u8]),
    ) -> io::Result<Position> {
        let mut unproven_from = position.max(synced);
        while next_start.is_none_or(|next_start| position < next_start) {
            if let Some(record) = self.record_at(position)? {
                if !record.payload.is_empty() {
                    apply(position, record.payload);
                }
                unproven_from = unproven_from.max(record.synced);
                position += record.len as u64;
                continue;
            }
            let resumes = self.next_record(position)?;
            if next_start.is_none() && position >= synced && !self.is_proven_synced(position, resumes)? {
                return self.secure(files, unproven_from, position).map(|()| position);
            }
            self.set_aside(files, position, LOST);
            position = resumes.into_iter().chain(next_start).min().unwrap_or(synced);
        }
        Ok(position)
    }

    fn is_proven_synced(&mut self, position: Position, mut later: Option<Position>) -> io::Result<bool> {
        while let Some(at) = later {
            if self.record_at(at)?.is_some_and(|record| record.synced > position) {
                return Ok(true);
            }
            later = self.next_record(at)?;
        }
        Ok(false)
    }

    /// Makes the last group durable, as the broker is about to build on it. It is written again because after a
    /// failed sync the kernel may show pages that it no longer means to write.
    fn secure(&mut self, files: &Files, from: Position, to: Position) -> io::Result<()> {
        let (file, offset) = (self.file.clone(), self.generation.offset_of(from));
        file.write_at(&[self.bytes(offset, (to - from) as usize)?], offset)?;
        files.volume.sync(&name(self.number), &*file)
    }

    fn set_aside(&mut self, files: &Files, position: Position, consequence: &str) {
        let name = name(self.number);
        let kept_as = format!("{name}-generation-{}", self.generation.number);
        files.volume.set_aside(&name, &kept_as, self.generation.offset_of(position), consequence);
        self.damaged = true;
    }

    fn record_at(&mut self, position: Position) -> io::Result<Option<Record<'_>>> {
        let (generation, offset) = (self.generation, self.generation.offset_of(position));
        match generation.claimed_len(self.bytes(offset, RECORD_HEADER_LEN)?, position) {
            Some(len) if offset + len as u64 <= self.size => Ok(Record::verify(self.bytes(offset, len)?)),
            _ => Ok(None),
        }
    }

    /// The position of the first whole record that starts after `position`.
    fn next_record(&mut self, mut position: Position) -> io::Result<Option<Position>> {
        let generation = self.generation;
        loop {
            position += RECORD_ALIGNMENT as u64;
            let offset = generation.offset_of(position);
            if self.bytes(offset, RECORD_HEADER_LEN)?.len() < RECORD_HEADER_LEN {
                return Ok(None);
            }
            let words = self.window[(offset - self.window_offset) as usize..].as_chunks().0;
            let at = |n: usize| position + (n * RECORD_ALIGNMENT) as u64;
            let stamped = (0..words.len()).find(|&n| u64::from_le_bytes(words[n]) == at(n) ^ generation.salt);
            position = at(stamped.unwrap_or(words.len() - 1));
            if stamped.is_some() && self.record_at(position)?.is_some() {
                return Ok(Some(position));
            }
        }
    }

    /// `len` bytes from `offset`, or as many as the file has.
    fn bytes(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        let available = self.size.saturating_sub(offset) as usize;
        let len = len.min(available);
        if len == 0 {
            return Ok(&[]);
        }
        if offset < self.window_offset || offset + len as u64 > self.window_offset + self.window.len() as u64 {
            self.window.resize(len.max(READ_LEN).min(available), 0);
            self.window_offset = offset;
            self.file.read_at(&mut self.window, offset)?;
        }
        Ok(&self.window[(offset - self.window_offset) as usize..][..len])
    }
}
