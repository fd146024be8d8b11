//! Reads the records of one journal file.

use std::io;
use std::sync::Arc;

use super::files::{Files, name};
use super::format::{Generation, RECORD_ALIGNMENT, RECORD_HEADER_LEN, Record};
use crate::store::disk::{File, PAGE};
use crate::store::position::Position;

const READ_LEN: usize = 512 << 10;

pub struct Reader {
    pub number: u64,
    pub file: Arc<dyn File>,
    pub size: u64,
    pub generation: Generation,
    window: Vec<u8>,
    window_offset: u64,
}

/// A file with no generation in its header.
pub struct Unused {
    pub header: Box<[u8; PAGE]>,
    pub size: u64,
}

impl Reader {
    pub fn open(files: &Files, number: u64) -> io::Result<Result<Self, Unused>> {
        let file = files.volume.open(&name(number))?;
        let (size, mut header) = (file.size()?, Box::new([0; PAGE]));
        file.read_at(&mut header[..PAGE.min(size as usize)], 0)?;
        let Some(generation) = Generation::decode(&header) else { return Ok(Err(Unused { header, size })) };
        Ok(Ok(Self { number, file, size, generation, window: Vec::new(), window_offset: 0 }))
    }

    pub fn record_at(&mut self, position: Position) -> io::Result<Option<Record<'_>>> {
        let (generation, offset) = (self.generation, self.generation.offset_of(position));
        match generation.claimed_len(self.bytes(offset, RECORD_HEADER_LEN)?, position) {
            Some(len) if offset + len as u64 <= self.size => Ok(Record::verify(self.bytes(offset, len)?)),
            _ => Ok(None),
        }
    }

    /// The position of the first whole record that starts after `position`.
    pub fn next_record(&mut self, mut position: Position) -> io::Result<Option<Position>> {
        let generation = self.generation;
        loop {
            position += RECORD_ALIGNMENT as u64;
            let offset = generation.offset_of(position);
            if self.bytes(offset, RECORD_HEADER_LEN)?.len() < RECORD_HEADER_LEN {
                return Ok(None);
            }
            let words = self.window[(offset - self.window_offset) as usize..].as_chunks().0;
            let at = |n: usize| position + (n * RECORD_ALIGNMENT) as u64;
            let stamped = (0..words.len()).find(|&n| u64::from_le_bytes(words[n]) == at(n).0 ^ generation.salt);
            position = at(stamped.unwrap_or(words.len() - 1));
            if stamped.is_some() && self.record_at(position)?.is_some() {
                return Ok(Some(position));
            }
        }
    }

    /// `len` bytes from `offset`, or as many as the file has.
    pub fn bytes(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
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
