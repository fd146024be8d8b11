//! Reads the journal back after a stop or a crash.
//!
//! | Where a record is missing or fails its checksum | What it is | What is done |
//! | --- | --- | --- |
//! | Before the start of the next generation | Damage | Reported; replay goes on at the next whole record |
//! | Before a position that the checkpoint or a later record says was synced | Damage | The same |
//! | Anywhere else | A torn tail, never confirmed | Cut, with all that follows |

use std::io;
use std::ops::Range;

use super::files::{Files, PREFIX, name};
use super::format::MAGIC;
use super::reader::{Reader, Unused};
use super::writer::Interrupted;
use crate::store::OpenError;
use crate::store::disk::PAGE;
use crate::store::position::Position;
use crate::store::volume::{FORMAT_VERSION, newer_format, number_in};

const LOST: &str = "the changes recorded there are lost";

pub struct Replayed {
    pub end: Position,
    pub next_generation: u64,
    pub interrupted: Option<Interrupted>,
}

/// Calls `apply` with the position, format version and payload of each record, and takes stock of the files.
/// `known` is the checkpoint's word: replay begins at its start, and the journal was synced up to its end.
pub fn replay(
    files: &Files,
    names: &[String],
    known: Option<Range<Position>>,
    mut apply: impl FnMut(Position, u32, &[u8]) -> io::Result<()>,
) -> Result<Replayed, OpenError> {
    let readers = survey(files, names)?;
    if known.is_none() && readers.first().is_some_and(|first| first.generation.start > Position::START) {
        return Err(OpenError::CheckpointLost);
    }
    let Range { start: mut end, end: synced } = known.unwrap_or_default();
    let next_generation = readers.last().map_or(0, |last| last.generation.number + 1);
    let (mut readers, mut interrupted) = (readers.into_iter().peekable(), None);
    while let Some(mut reader) = readers.next() {
        let next_start = readers.peek().map(|next| next.generation.start);
        if next_start.is_some_and(|next_start| next_start <= end) {
            files.inventory.lock().spare.push(reader.number);
            continue;
        }
        if reader.generation.start > end {
            reader.report_damage(
                files,
                reader.generation.start,
                "the file before it is missing, with the changes in it",
            );
        }
        end = reader.replay(files, end.max(reader.generation.start), next_start, synced, &mut apply)?;
        let is_damaged = files.inventory.lock().damaged.contains(&reader.number);
        if next_start.is_none() && !is_damaged && reader.generation.version == FORMAT_VERSION {
            interrupted = Some(reader.interrupted_at(end)?);
        }
        files.inventory.lock().in_use.push_back((reader.number, reader.generation.start));
    }
    Ok(Replayed { end: end.max(synced), next_generation, interrupted })
}

/// The files that have been used, oldest generation first.
fn survey(files: &Files, names: &[String]) -> Result<Vec<Reader>, OpenError> {
    let mut readers = Vec::new();
    let mut inventory = files.inventory.lock();
    for number in names.iter().filter_map(|name| number_in(name, PREFIX)) {
        inventory.next_number = inventory.next_number.max(number + 1);
        let name = name(number);
        let Unused { header, size } = match Reader::open(files, number)? {
            Ok(reader) => {
                readers.push(reader);
                continue;
            }
            Err(unused) => unused,
        };
        if let Some(error) = newer_format(&name, MAGIC, &*header) {
            return Err(error);
        }
        let is_blank = *header == [0; PAGE];
        if is_blank && size >= files.size {
            inventory.spare.push(number);
            continue;
        }
        if !is_blank {
            files.volume.keep_damaged(&name, &format!("{name}-{:08x}", crc32fast::hash(&*header)), 0, LOST);
        }
        files.volume.remove(&name)?;
    }
    readers.sort_by_key(|reader| reader.generation.number);
    Ok(readers)
}

impl Reader {
    /// Returns the position at which this file's records end.
    fn replay(
        &mut self,
        files: &Files,
        mut position: Position,
        next_start: Option<Position>,
        synced: Position,
        apply: &mut impl FnMut(Position, u32, &[u8]) -> io::Result<()>,
    ) -> io::Result<Position> {
        let (mut unproven_from, version) = (position.max(synced), self.generation.version);
        while next_start.is_none_or(|next_start| position < next_start) {
            if let Some(record) = self.record_at(position)? {
                if !record.payload.is_empty() {
                    apply(position, version, record.payload)?;
                }
                unproven_from = unproven_from.max(record.synced);
                position += record.len as u64;
                continue;
            }
            let resumes = self.next_record(position)?;
            if next_start.is_none() && position >= synced && !self.is_proven_synced(position, resumes)? {
                return self.secure(files, unproven_from, position).map(|()| position);
            }
            self.report_damage(files, position, LOST);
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

    fn report_damage(&self, files: &Files, position: Position, consequence: &str) {
        let name = name(self.number);
        let kept_as = format!("{name}-generation-{}", self.generation.number);
        files.volume.keep_damaged(&name, &kept_as, self.generation.offset_of(position), consequence);
        // Its second name shares its bytes, so it must never be written again.
        files.inventory.lock().damaged.push(self.number);
    }

    fn interrupted_at(&mut self, end: Position) -> io::Result<Interrupted> {
        let offset = self.generation.offset_of(end);
        let in_page = offset % PAGE as u64;
        let last_page = self.bytes(offset - in_page, in_page as usize)?.to_vec();
        Ok(Interrupted { number: self.number, generation: self.generation, last_page, size: self.size })
    }
}
